name: stored
preset: ultralytics
engine: python
model: {path: ../../format1_detector/colours.onnx, labels: [red, green, blue], iou_threshold: 0.5, fuse: true}
serving: {instances: 1, max_queue: 16}
