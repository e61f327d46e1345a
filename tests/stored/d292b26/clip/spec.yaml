name: stored
input: clip
clip: {frames: 4}
resize: {height: 32, width: 32}
serving: {instances: 1}
