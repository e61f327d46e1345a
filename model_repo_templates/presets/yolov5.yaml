summary: YOLOv5 inference, padded to a multiple of 32
source: ultralytics/yolov5, letterbox in utils/augmentations.py
decoders: [yolov5, efficient_nms]
spec:
  resize: {mode: not_larger, height: 640, width: 640, rounding: half_even, filter: opencv_linear}
  pad: {sides: two-sided, stride: 32, fill: 114}
  tensor: {color: rgb, divide_by: 255}
