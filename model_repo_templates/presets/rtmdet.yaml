summary: RTMDet
source: open-mmlab/mmcv, imrescale and impad in mmcv/image/geometric.py
decoders: [efficient_nms]
spec:
  resize: {mode: not_larger, height: 640, width: 640, rounding: half_up, filter: opencv_linear}
  pad: {sides: one-sided, fill: 114}
  tensor: {color: bgr, divide_by: 1, mean: [103.53, 116.28, 123.675], std: [57.375, 57.12, 58.395]}
