summary: "torchvision's classifiers: short side 256, centre 224"
source: pytorch/vision, ImageClassification in torchvision/transforms/_presets.py
decoders: [classifier]
spec:
  resize: {mode: not_smaller, height: 256, width: 256, rounding: floor, filter: pillow_bilinear}
  crop: {height: 224, width: 224, rounding: half_even}
  pad: {sides: none}
  tensor: {color: rgb, divide_by: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
