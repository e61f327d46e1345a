summary: "VideoMAE: 16 frames, short side 224, centre 224"
source: huggingface/transformers, VideoMAEImageProcessor, with the mean and std of MCG-NJU's models
decoders: [classifier]
spec:
  input: clip
  clip: {frames: 16, sampling: uniform}
  resize: {mode: not_smaller, height: 224, width: 224, rounding: floor, filter: pillow_bilinear}
  crop: {height: 224, width: 224, rounding: floor}
  pad: {sides: none, depth_border: replicate}
  tensor:
    {color: rgb, layout: tchw, divide_by: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
