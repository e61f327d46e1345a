summary: Segment Anything
source: huggingface/transformers, SamImageProcessorPil
decoders: []
spec:
  resize: {mode: not_larger, height: 1024, width: 1024, rounding: half_up, filter: pillow_bilinear}
  pad: {sides: one-sided, fill: 0, after_normalize: true}
  tensor: {color: rgb, divide_by: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
