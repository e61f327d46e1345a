summary: PP-YOLOE (for PP-YOLOE+, set the mean to 0 and the std to 1)
source: PaddlePaddle/PaddleDetection, configs/ppyoloe/_base_/ppyoloe_reader.yml
decoders: [efficient_nms, paddle]
spec:
  resize: {mode: stretch, height: 640, width: 640, filter: opencv_cubic}
  pad: {sides: none}
  tensor: {color: rgb, divide_by: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
