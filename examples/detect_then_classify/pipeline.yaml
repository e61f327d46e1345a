name: objects
engine: python
model: {path: "hf:facebook/detr-resnet-50", score_threshold: 0.9}
then:
  - name: finer
    model: {path: "hf:timm/resnet18.a1_in1k"}
    region: {margin: 0.1}
