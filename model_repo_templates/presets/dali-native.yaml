summary: The plain DALI recipe, where DALI's own not_larger picks the size
source: NVIDIA/DALI, fn.resize with mode="not_larger"
decoders: []
spec:
  resize: {mode: not_larger, height: 640, width: 640, rounding: dali, filter: opencv_linear}
  pad: {sides: two-sided, fill: 114}
  tensor: {color: rgb, divide_by: 255}
