"""This script compares the processor time of detect-then-classify with a hand-written script's.

Usage: cascade.py YOLOX_ONNX PHOTO_FOLDER
The classifier is timm's ResNet-18, which needs the `export` extra the first time.
"""

import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import psutil
from PIL import Image

import preproc_gen
from preproc_gen.client import Client
from preproc_gen.models.network_file import open_session
from preproc_gen.performance.bench.measurement import keep_freed_memory
from preproc_gen.serving.server.local import LocalServer

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
CELLS = np.array([(x, y, s) for s in (8, 16, 32) for y in range(416 // s) for x in range(416 // s)])


def boxes_in(bgr: np.ndarray) -> np.ndarray:
    """Return YOLOX's boxes for a photo, in whole pixels."""
    ratio = 416 / max(bgr.shape[:2])
    small = cv2.resize(bgr, (int(bgr.shape[1] * ratio), int(bgr.shape[0] * ratio)))
    canvas = np.full((416, 416, 3), 114, np.uint8)
    canvas[: small.shape[0], : small.shape[1]] = small
    rows = detector.run(None, {"images": canvas.transpose(2, 0, 1)[None].astype("f4")})[0][0]
    scores = rows[:, 4] * rows[:, 5:].max(axis=1)
    rows, cells, scores = (values[scores > 0.25] for values in (rows, CELLS, scores))
    sizes = np.exp(rows[:, 2:4]) * cells[:, 2:] / ratio
    starts = (rows[:, :2] + cells[:, :2]) * cells[:, 2:] / ratio - sizes / 2
    kept = cv2.dnn.NMSBoxesBatched(
        np.hstack([starts, sizes]), scores, rows[:, 5:].argmax(1), 0.25, 0.45
    )
    return np.hstack([np.floor(starts), np.ceil(starts + sizes)])[list(kept)].clip(0).astype(int)


def as_tensor(rgb: np.ndarray) -> np.ndarray:
    """Preprocess one crop as timm does."""
    height, width = (int(side * 235 / min(rgb.shape[:2])) for side in rgb.shape[:2])
    resized = np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling.BICUBIC))
    top, left = (height - 224) // 2, (width - 224) // 2
    return ((resized[top : top + 224, left : left + 224] / np.float32(255) - MEAN) / STD).transpose(
        2, 0, 1
    )


def by_hand(file: bytes) -> int:
    """Run both networks on one file, and return the number of boxes."""
    bgr = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)
    crops = [as_tensor(bgr[y1:y2, x1:x2, ::-1]) for x1, y1, x2, y2 in boxes_in(bgr)]
    if crops:
        classifier.run(None, {"pixel_values": np.stack(crops)})[0].argmax(axis=1)
    return len(crops)


def served(client: Client) -> int:
    """Send every photo to the server, and return the number of boxes."""
    return sum(map(len, client.detect(files)))


def processor_seconds(server: LocalServer) -> float:
    """Return the processor time that this process and the server have used so far."""
    processes = psutil.Process(server.process.pid).children(recursive=True)
    return time.process_time() + sum(sum(process.cpu_times()[:2]) for process in processes)


cv2.setNumThreads(1)
keep_freed_memory()
files = [path.read_bytes() for path in sorted(Path(sys.argv[2]).iterdir())]
spec = {"preset": "yolox", "model": {"path": sys.argv[1]}, "then": ["hf:timm/resnet18.a1_in1k"]}
with tempfile.TemporaryDirectory() as scratch:
    models = Path(scratch) / "models"
    engines = [
        preproc_gen.generate(spec | {"name": engine, "engine": engine}, models)
        for engine in ("python", "dali")
    ]
    detector, classifier = (
        open_session(models / f"{name}_model/1/model.onnx", 1)
        for name in ("python", "python_resnet18")
    )
    with LocalServer(models) as running:
        methods = {"by hand": lambda: sum(map(by_hand, files))}
        methods |= {engine: partial(served, Client(running.url, engine)) for engine in engines}
        seconds = {name: [] for name in methods}
        for _ in range(6):
            for name, method in methods.items():
                before, count = processor_seconds(running), method()
                seconds[name].append(processor_seconds(running) - before)
for name, rounds in seconds.items():
    # The first round warms up.
    ratio = statistics.median(
        a / b for a, b in zip(rounds[1:], seconds["by hand"][1:], strict=True)
    )
    print(
        f"{name}: {1000 * statistics.median(rounds[1:]) / len(files):.0f} ms a photo, {ratio:.2f} "
        "times"
    )
print(f"{len(files)} photos with {count} boxes")
