summary: The original RT-DETR, and D-FINE
source: lyuwenyu/RT-DETR, rtdetrv2_pytorch/references/deploy/rtdetrv2_onnxruntime.py
decoders: [rtdetr]
spec:
  resize: {mode: stretch, height: 640, width: 640, filter: pillow_bilinear}
  pad: {sides: none}
  tensor: {color: rgb, divide_by: 255}
