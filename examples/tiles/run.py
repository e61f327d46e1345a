"""This example detects objects with and without tiles. Usage: run.py LARGE_PHOTO"""

import sys
from collections import Counter

import preproc_gen
from preproc_gen.client import Client

detector = {"engine": "python", "model": {"path": "hf:facebook/detr-resnet-50"}}
for spec in ({"name": "whole"}, {"name": "tiled", "tiles": {"size": 640}}):
    name = preproc_gen.generate(detector | spec)
    with Client.local("model_repository", name, concurrency=1) as client:
        (detections,) = client.detect(sys.argv[1], score_threshold=0.9)
    print(name, dict(Counter(detections.labels)))
