name: stored
engine: python
resize: {height: 32, width: 32}
serving: {instances: 1}
