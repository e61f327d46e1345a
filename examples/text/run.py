"""This example reads the text of a page. Usage: run.py PAGE DETECTOR [DIRECTION] RECOGNISER"""

import sys

import preproc_gen
from preproc_gen.client import Client

page, detector, *later = sys.argv[1:]
spec = {"name": "text", "preset": "ppocr", "engine": "python", "model": {"path": detector}}
with Client.local("model_repository", preproc_gen.generate(spec | {"then": later})) as client:
    (lines,) = client.read(page)
for text, score in zip(lines.texts, lines.scores, strict=True):
    print(f"{score:.2f} {text}")
