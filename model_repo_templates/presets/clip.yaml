summary: CLIP
source: huggingface/transformers, CLIPImageProcessorPil
decoders: [embedding]
spec:
  resize: {mode: not_smaller, height: 224, width: 224, rounding: floor, filter: pillow_bicubic}
  crop: {height: 224, width: 224, rounding: floor}
  pad: {sides: none}
  tensor:
    color: rgb
    divide_by: 255
    mean: [0.48145466, 0.4578275, 0.40821073]
    std: [0.26862954, 0.26130258, 0.27577711]
