summary: DETR; the SDK's collate pads a batch
source: huggingface/transformers, DetrImageProcessorPil
decoders: [detr]
spec:
  resize: {mode: not_smaller, height: 800, width: 800, max_size: 1333, rounding: floor, filter: pillow_bilinear}
  pad: {sides: none}
  tensor: {color: rgb, divide_by: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], mask: true}
