format: 1
name: stored
preset: ultralytics
model: {path: colours.onnx, labels: [red, green, blue], iou_threshold: 0.5}
serving: {instances: 1}
