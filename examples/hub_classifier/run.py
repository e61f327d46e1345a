"""This example classifies a photo with a model from the hub. Usage: run.py PHOTO"""

import sys

import preproc_gen
from preproc_gen.client import Client

name = preproc_gen.generate({"name": "resnet", "model": {"path": "hf:timm/resnet18.a1_in1k"}})
with Client.local("model_repository", name) as client:
    (best,) = client.classify(sys.argv[1])
for label, score in zip(best.labels, best.scores, strict=True):
    print(f"{label}: {score:.2f}")
