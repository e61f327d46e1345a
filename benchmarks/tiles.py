"""mAP on mosaics, beside supervision's slicer on the same grid. Usage: tiles.py DATA_FOLDER"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import supervision

import preproc_gen
from preproc_gen.checks.evaluate.dataset import Dataset, Photo
from preproc_gen.checks.evaluate.scoring import BoxScorer
from preproc_gen.client import Client, Detections
from tests.support.pages import mosaic

# The weights in runtime/stages/tiles.py were chosen on the seeds 0 to 5.
SEEDS = range(100, 108)

data = Path(sys.argv[1])
model = {
    "path": data / "yolox_nano/yolox_nano.onnx",
    "score_threshold": 0.01,
    "max_detections": 1000,
}
spec = {"preset": "yolox", "engine": "python", "model": model}


def as_photo(labels: str) -> Photo:
    rows = np.loadtxt(labels.splitlines()).tolist()
    boxes = [(int(number), [x - w / 2, y - h / 2, w, h]) for number, x, y, w, h in rows]
    return Photo(Path(), [{"category_id": n, "bbox": box, "iscrowd": 0} for n, box in boxes])


def sliced(rgb: np.ndarray) -> Detections:
    slicer = supervision.InferenceSlicer(
        lambda tile: whole.detect(tile)[0].to_supervision(), slice_wh=640, overlap_wh=128
    )
    found = slicer(rgb)
    names = list(found["class_name"])
    columns = {"boxes": found.xyxy, "scores": found.confidence, "classes": found.class_id}
    return replace(whole.detect(rgb)[0], **columns, labels=names)


with tempfile.TemporaryDirectory() as folder:
    names = [
        preproc_gen.generate(spec | more, folder)
        for more in (
            {"name": "whole"},
            {"name": "tiled", "tiles": {"size": 640}},
            {"name": "plain", "tiles": {"size": 640, "larger": False}},
        )
    ]
    whole, tiled, plain = (Client.local(folder, name, concurrency=1) for name in names)
    ways = {
        "no tiles": lambda rgb: whole.detect(rgb)[0],
        "supervision": sliced,
        "--tile 640, tiles.larger=false": lambda rgb: plain.detect(rgb)[0],
        "--tile 640": lambda rgb: tiled.detect(rgb)[0],
    }
    mosaics = [(rgb, as_photo(labels)) for rgb, labels in (mosaic(data, seed) for seed in SEEDS)]
    for name, way in ways.items():
        scorer = BoxScorer(Dataset([photo for _, photo in mosaics], dict.fromkeys(range(80), "")))
        for rgb, photo in mosaics:
            scorer.add(photo, way(rgb))
        print(f"{name}: {100 * scorer.scores().headline[1]:.1f} mAP")
