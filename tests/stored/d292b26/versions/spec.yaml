name: stored
preset: ultralytics
model: {path: ../../format1_detector/colours.onnx, labels: [red, green, blue], iou_threshold: 0.5}
serving: {instances: 1, model_control: true}
