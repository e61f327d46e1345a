summary: "PaddleOCR's text detector, with --then for its direction model and its recogniser"
source: RapidAI/RapidOCR 1.4.4, DetPreProcess in ch_ppocr_det/utils.py, and config.yaml
decoders: [db]
spec:
  decode: {alpha: contrast}
  resize: {mode: at_least, height: 736, width: 736, max_size: 2000, multiple: 32}
  pad: {sides: none}
  tensor: {color: bgr, divide_by: 255, mean: 0.5, std: 0.5}
then:
  - output_rank: 2
    spec:
      name: direction
      preset: paddleocr
      resize: {width: 192}
      model: {decoder: classifier, labels: [upright, upside down]}
      region: {cut: quad}
  - output_rank: 3
    spec:
      name: text
      preset: paddleocr
      model: {decoder: ctc}
      region: {cut: quad, after: direction, upside_down: 0.9}
