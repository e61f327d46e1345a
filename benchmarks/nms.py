"""Milliseconds to decode and suppress 8,400 candidates. Usage: nms.py YOLOX_ONNX PHOTO_FOLDER"""

import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime

from model_repo_templates.postprocess import decoding
from preproc_gen.heads.boxes import Boxes
from preproc_gen.spec.model import Network

GEOMETRY = np.array([640, 640, 640, 640, 0, 0, 640, 640])


def real_outputs(model_file: str, folder: str) -> list[np.ndarray]:
    """YOLOX is all convolutions, so with its declared shapes removed it runs at 640."""
    model = onnx.load(model_file)
    del model.graph.value_info[:]
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.ClearField("shape")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    photos = [cv2.resize(cv2.imread(str(path)), (640, 640)) for path in Path(folder).iterdir()]
    batches = [photo.transpose(2, 0, 1)[None].astype(np.float32) for photo in photos]
    return [session.run(None, {"images": batch})[0][0] for batch in batches]


def as_yolov8(rows: np.ndarray) -> np.ndarray:
    boxes = (
        decoding.load_decoder("yolox").candidates({"predictions": rows}, (640, 640), -1).boxes_xyxy
    )
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    return np.ascontiguousarray(np.hstack([centres, sizes, rows[:, 4:5] * rows[:, 5:]]).T)


def postprocess(decoder: str, output: np.ndarray, threshold: float) -> Callable[[], object]:
    settings = Boxes().settings(Network(path="", decoder=decoder, score_threshold=threshold))
    return partial(decoding.answer, settings, {"network_predictions": output, "geometry": GEOMETRY})


raw = real_outputs(*sys.argv[1:])
assert raw[0].shape == (8400, 85)
for name, outputs in (("yolox", raw), ("yolov8", list(map(as_yolov8, raw)))):
    for score in (0.25, 0.001):
        calls = [postprocess(name, output, score) for output in outputs]
        times = [
            1000 * statistics.median(timeit.repeat(call, number=1, repeat=9)) for call in calls
        ]
        print(f"{name} at {score}: median {statistics.median(times):.2f}, worst {max(times):.2f}")
