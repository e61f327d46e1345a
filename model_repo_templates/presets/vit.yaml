summary: ViT
source: huggingface/transformers, ViTImageProcessorPil
decoders: [classifier]
spec:
  resize: {mode: stretch, height: 224, width: 224, filter: pillow_bilinear}
  pad: {sides: none}
  tensor: {color: rgb, divide_by: 255, mean: 0.5, std: 0.5}
