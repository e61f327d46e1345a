name: stored
preset: ultralytics
model: {path: ../../format1_detector/colours.onnx, labels: [red, green, blue], iou_threshold: 0.5}
then:
  - {name: colour, preset: vit, model: {path: ../classifier/colours.onnx, labels: [red, green, blue]}}
serving: {instances: 1}
