"""This program records the output of upstream preprocessing code that cannot be installed.

Usage, in the environment of `scripts/test --upstream`, with a git clone of each project:
    python -m tests.support.record_upstream YOLOV5 YOLOV6 YOLOV7 PADDLEDETECTION RT_DETR
It runs the named definitions from each clone's HEAD, and keeps only numbers.
"""

import ast
import json
import subprocess
import sys
from itertools import product

import cv2
import numpy as np
import yaml
from PIL import Image

from tests.support import ROOT

RECORDING = ROOT / "tests" / "build" / "engines" / "upstream_recording.json"
SIZES = [(427, 640), (721, 1280), (1280, 853), (1080, 1920), (333, 500), (37, 50), (1571, 3775)]


def image_of(height, width):
    """Return noise made by plain arithmetic, so that no library's version can change it."""
    index = np.arange(height * width * 3, dtype=np.uint64)
    return (
        (index * index * np.uint64(2654435761) >> np.uint64(19))
        .astype("u1")
        .reshape(height, width, 3)
    )


def samples(chw):
    """Return the four corner values of a tensor, and 36 values spread over the rest."""
    spread = chw.ravel()[np.arange(1, 37) * 7_368_787 % chw.size]
    return np.concatenate([chw[0, :: chw.shape[1] - 1, :: chw.shape[2] - 1].ravel(), spread])


def _git(clone, *arguments):
    return subprocess.check_output(["git", "-C", clone, *arguments], text=True)


def _definitions(clone, path, *names):
    tree = ast.parse(_git(clone, "show", f"HEAD:{path}"))
    tree.body = [node for node in tree.body if getattr(node, "name", None) in names]
    scope = {"cv2": cv2, "np": np}
    exec(compile(tree, path, "exec"), scope)
    return scope


def _entry(clone, preset, settings, size, chw, **numbers):
    values = samples(chw).astype(float).round(4).tolist()
    commit = _git(clone, "rev-parse", "--short=10", "HEAD").strip()
    return {"commit": commit, "spec": {"preset": preset, **settings}, "size": size} | {
        "canvas": chw.shape[1:],
        "samples": values,
        **numbers,
    }


def _letterboxes(preset, clone, path):
    letterbox = _definitions(clone, path, "letterbox")["letterbox"]
    stretches = (False,) if preset == "yolov6" else (False, True)
    for auto, upscale, stretch, size in product((True, False), (True, False), stretches, SIZES):
        if auto and stretch:
            continue
        options = {"auto": auto, "scaleup": upscale} | ({"scaleFill": True} if stretch else {})
        image, ratio, padding = letterbox(image_of(*size), **options)
        white = letterbox(np.full((*size, 3), 255, np.uint8), **options)[0]
        left, top, width, height = cv2.boundingRect((white[..., 0] == 255).astype(np.uint8))
        resize = {"upscale": upscale} | ({"mode": "stretch"} if stretch else {})
        yield _entry(
            clone,
            preset,
            {"resize": resize} | ({} if auto else {"pad": {"stride": None}}),
            size,
            image.transpose(2, 0, 1) / 255,
            placed=[height, width, top, left],
            ratio=np.resize(ratio, 2).tolist(),
            # YOLOv6 returns the whole-number left and top instead.
            padding=None if preset == "yolov6" else list(map(float, padding)),
        )


def _ppyoloe(clone):
    reader_config = yaml.safe_load(
        _git(clone, "show", "HEAD:configs/ppyoloe/_base_/ppyoloe_reader.yml")
    )
    steps = [
        next(iter(step.items())) for step in reader_config["TestReader"]["sample_transforms"][1:]
    ]
    classes = _definitions(clone, "deploy/python/preprocess.py", *dict(steps))
    for size in SIZES:
        image, facts = image_of(*size), {}
        for name, arguments in steps:
            image, facts = classes[name](**arguments)(image, facts)
        yield _entry(clone, "ppyoloe", {}, size, image)


def _rtdetr(clone):
    from torchvision import transforms

    source = _git(clone, "show", "HEAD:rtdetrv2_pytorch/references/deploy/rtdetrv2_onnxruntime.py")
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    (compose,) = [call for call in calls if ast.unparse(call.func) == "T.Compose"]
    transform = eval(ast.unparse(compose), {"T": transforms})
    for size in SIZES:
        yield _entry(clone, "rtdetr", {}, size, transform(Image.fromarray(image_of(*size))).numpy())


if __name__ == "__main__":
    v5, v6, v7, paddle, rtdetr = sys.argv[1:]
    entries = [
        *_letterboxes("yolov5", v5, "utils/augmentations.py"),
        *_letterboxes("yolov6", v6, "yolov6/data/data_augment.py"),
        *_letterboxes("yolov7", v7, "utils/datasets.py"),
        *_ppyoloe(paddle),
        *_rtdetr(rtdetr),
    ]
    lines = [json.dumps(entry, separators=(",", ":")) for entry in entries]
    RECORDING.write_text("[\n" + ",\n".join(lines) + "\n]\n")
