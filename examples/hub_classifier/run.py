"""This script prints the five most likely ImageNet classes of a photo. Usage: run.py PHOTO"""

import sys

import preproc_gen
from preproc_gen.client import Client

name = preproc_gen.generate({"name": "resnet", "model": {"path": "hf:timm/resnet18.a1_in1k"}})
with Client.local("model_repository", name) as client:
    (result,) = client.classify(sys.argv[1])
for label, score in zip(result.labels, result.scores, strict=True):
    print(f"{label}: {score:.2f}")
