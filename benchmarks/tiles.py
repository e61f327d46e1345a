"""This script measures mAP on mosaics with and without tiles, and the time that merging takes.

The baseline is supervision's slicer on the same grid. Usage: tiles.py DATA_FOLDER
"""

import sys
import tempfile
import timeit
from dataclasses import replace
from pathlib import Path

import numpy as np
import supervision

import preproc_gen
from preproc_gen.checks.evaluate.dataset import Dataset, Photo
from preproc_gen.checks.evaluate.scoring import BoxScorer
from preproc_gen.client import Client, Detections
from preproc_gen.models.result_kinds.kind import postprocessor_of
from preproc_gen.runtime.stages.merging import merge_objects
from preproc_gen.runtime.stages.tiles import Tiling
from preproc_gen.spec.network import Network
from tests.support.pages import mosaic

# The weights in runtime/stages/merging.py were chosen on the seeds 0 to 5.
SEEDS = range(100, 108)

data = Path(sys.argv[1])
model = {
    "path": data / "yolox_nano/yolox_nano.onnx",
    "score_threshold": 0.01,
    "max_detections": 1000,
}
spec = {"preset": "yolox", "engine": "python", "model": model}


def as_photo(labels: str) -> Photo:
    """Return the ground truth of a mosaic, from its labels in YOLO's format."""
    rows = np.loadtxt(labels.splitlines()).tolist()
    boxes = [(int(number), [x - w / 2, y - h / 2, w, h]) for number, x, y, w, h in rows]
    return Photo(Path(), [{"category_id": n, "bbox": box, "iscrowd": 0} for n, box in boxes])


def sliced(rgb: np.ndarray) -> Detections:
    """Return the detections of supervision's slicer."""
    slicer = supervision.InferenceSlicer(
        lambda tile: whole.detect(tile)[0].to_supervision(), slice_wh=640, overlap_wh=128
    )
    detections = slicer(rgb)
    names = list(detections["class_name"])
    columns = {
        "boxes": detections.xyxy,
        "scores": detections.confidence,
        "classes": detections.class_id,
    }
    return replace(whole.detect(rgb)[0], **columns, labels=names)


def time_merging(side: int) -> None:
    """Print the time to merge a square photo that has a small object every 50 pixels."""
    windows = Tiling(640, 0.2, larger=False, max_tiles=100_000, pages=False).windows(side, side)
    results = []
    for left, top, right, bottom in (window.frame for window in windows):
        columns, rows = (
            range(-(-a // 50) * 50, b - 20, 50) for a, b in ((left, right), (top, bottom))
        )
        boxes = np.float32([(x, y, x + 20, y + 20) for x in columns for y in rows])
        scores, classes = np.full(len(boxes), 0.9, np.float32), np.zeros(len(boxes), np.int32)
        results.append({"boxes": boxes, "scores": scores, "classes": classes, "truncated": [False]})
    postprocessor = postprocessor_of(Network(path="", decoder="yolov8", max_detections=100_000))
    times = timeit.repeat(
        lambda: merge_objects(results, windows, postprocessor), number=1, repeat=3
    )
    print(f"merging {sum(len(result['boxes']) for result in results)} boxes: {min(times):.2f} s")


time_merging(6500)
time_merging(13_000)
with tempfile.TemporaryDirectory() as folder:
    names = [
        preproc_gen.generate(spec | overrides, folder)
        for overrides in (
            {"name": "whole"},
            {"name": "tiled", "tiles": {"size": 640}},
            {"name": "plain", "tiles": {"size": 640, "larger": False}},
        )
    ]
    whole, tiled, plain = (Client.local(folder, name, concurrency=1) for name in names)
    methods = {
        "no tiles": lambda rgb: whole.detect(rgb)[0],
        "supervision": sliced,
        "--tile 640, tiles.larger=false": lambda rgb: plain.detect(rgb)[0],
        "--tile 640": lambda rgb: tiled.detect(rgb)[0],
    }
    mosaics = [(rgb, as_photo(labels)) for rgb, labels in (mosaic(data, seed) for seed in SEEDS)]
    for name, method in methods.items():
        scorer = BoxScorer(Dataset([photo for _, photo in mosaics], dict.fromkeys(range(80), "")))
        for rgb, photo in mosaics:
            scorer.add(photo, method(rgb))
        print(f"{name}: {100 * scorer.scores().headline[1]:.1f} mAP")
