summary: "PaddleOCR's recogniser: height 48, padded to 320, and wider where the model allows"
source: PaddlePaddle/PaddleOCR, resize_norm_img in ppocr/data/imaug/rec_img_aug.py
decoders: [none]
spec:
  decode: {alpha: contrast}
  resize: {mode: fit_height, height: 48, width: 320, rounding: ceil, filter: opencv_linear}
  pad: {sides: one-sided, fill: 0, after_normalize: true}
  tensor: {color: bgr, divide_by: 255, mean: 0.5, std: 0.5}
