summary: YOLOv6 inference, padded to a multiple of 32
source: meituan/YOLOv6, letterbox in yolov6/data/data_augment.py
decoders: [yolov5, efficient_nms]
spec:
  resize: {mode: not_larger, height: 640, width: 640, rounding: half_even, filter: opencv_linear}
  pad: {sides: two-sided, stride: 32, fill: 114}
  tensor: {color: rgb, divide_by: 255}
