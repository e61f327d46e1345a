summary: YOLOv8, YOLO11 and YOLO26, as predict(rect=False)
source: ultralytics/ultralytics, LetterBox in ultralytics/data/augment.py
decoders: [yolov8, end2end]
spec:
  resize: {mode: not_larger, height: 640, width: 640, rounding: half_even, filter: opencv_linear}
  pad: {sides: two-sided, fill: 114}
  tensor: {color: rgb, divide_by: 255}
