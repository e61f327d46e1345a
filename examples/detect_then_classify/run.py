"""This example detects objects, and then classifies each box. Usage: run.py PHOTO"""

import sys
from pathlib import Path

import preproc_gen
from preproc_gen.client import Client

name = preproc_gen.generate(Path(__file__).with_name("pipeline.yaml"))
with Client.local("model_repository", name) as client:
    (detections,) = client.detect(sys.argv[1])
for box, label, finer in zip(
    detections.boxes, detections.labels, detections.stages["finer"], strict=True
):
    print(f"{label} at {box.round().tolist()}: {finer.labels[0]}")
