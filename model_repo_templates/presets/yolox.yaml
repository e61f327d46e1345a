summary: YOLOX
source: Megvii-BaseDetection/YOLOX, preproc in yolox/data/data_augment.py
decoders: [yolox, yolox_decoded]
spec:
  resize: {mode: not_larger, height: 640, width: 640, rounding: floor, filter: opencv_linear}
  pad: {sides: one-sided, fill: 114}
  tensor: {color: bgr, divide_by: 1}
