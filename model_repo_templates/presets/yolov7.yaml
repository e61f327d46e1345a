summary: YOLOv7 inference, padded to a multiple of 32
source: WongKinYiu/yolov7, letterbox in utils/datasets.py
decoders: [yolov5, efficient_nms]
spec:
  resize: {mode: not_larger, height: 640, width: 640, rounding: half_even, filter: opencv_linear}
  pad: {sides: two-sided, stride: 32, fill: 114}
  tensor: {color: rgb, divide_by: 255}
