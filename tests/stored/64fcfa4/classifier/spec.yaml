name: stored
preset: imagenet
model: {path: colours.onnx, labels: [red, green, blue]}
serving: {instances: 1}
