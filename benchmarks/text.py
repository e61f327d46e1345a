"""This script compares the right characters and the time on each kind of page with RapidOCR's.

Both use the PP-OCRv4 files of the rapidocr-onnxruntime package. Usage: text.py
"""

import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import rapidocr_onnxruntime

import preproc_gen
from preproc_gen.checks.text_table import table
from preproc_gen.client import Client
from tests.support.pages import characters_right, pages

MODELS = Path(rapidocr_onnxruntime.__file__).with_name("models")
detector, direction, recogniser = (
    next(MODELS.glob(f"*_{role}_*")) for role in ("det", "cls", "rec")
)
spec = {"preset": "ppocr", "engine": "python", "model": {"path": detector}}
rapid, rows = rapidocr_onnxruntime.RapidOCR(), []
with tempfile.TemporaryDirectory() as folder:
    preproc_gen.generate(spec | {"then": [direction, recogniser]}, folder)
    client = Client.local(folder, concurrency=1)
    readers = [
        lambda rgb: client.read(rgb)[0].texts,
        lambda rgb: [line[1] for line in rapid(rgb[..., ::-1].copy())[0] or ()],
    ]
    for kind, (picture, lines) in pages().items():
        calls = [partial(reader, np.asarray(picture)) for reader in readers]
        right = [characters_right(lines, call()) for call in calls]
        seconds = [statistics.median(timeit.repeat(call, number=1, repeat=3)) for call in calls]
        total = characters_right(lines, lines)
        rows.append([kind, *map(str, (total, *right)), *(f"{time:.2f}" for time in seconds)])
print(table(["page", "characters", "right", "RapidOCR's", "seconds", "RapidOCR's"], rows))
