"""This script measures the milliseconds that decoding and NMS take for 8,400 candidates.

Usage: nms.py YOLOX_ONNX PHOTO_FOLDER
"""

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

from preproc_gen.models.result_kinds.kind import postprocessor_of
from preproc_gen.models.result_kinds.registry import DECODERS
from preproc_gen.spec.network import Network

GEOMETRY = np.array([640, 640, 640, 640, 0, 0, 640, 640])


def real_outputs(model_file: str, folder: str) -> list[np.ndarray]:
    """Return YOLOX's output for each photo. Without its declared shapes, it runs at 640x640."""
    model = onnx.load(model_file)
    del model.graph.value_info[:]
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.ClearField("shape")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    photos = [cv2.resize(cv2.imread(str(path)), (640, 640)) for path in Path(folder).iterdir()]
    batches = [photo.transpose(2, 0, 1)[None].astype(np.float32) for photo in photos]
    return [session.run(None, {"images": batch})[0][0] for batch in batches]


def as_yolov8(rows: np.ndarray) -> np.ndarray:
    """Return YOLOX's output in YOLOv8's layout."""
    boxes = DECODERS["yolox"].table.candidates({"predictions": rows}, (640, 640), -1).boxes_xyxy
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    return np.ascontiguousarray(np.hstack([centres, sizes, rows[:, 4:5] * rows[:, 5:]]).T)


def postprocess(decoder: str, output: np.ndarray, threshold: float) -> Callable[[], object]:
    """Return a call that decodes this output."""
    postprocessor = postprocessor_of(Network(path="", decoder=decoder, score_threshold=threshold))
    return partial(postprocessor.read, {"predictions": output[None]}, 0, GEOMETRY)


raw = real_outputs(*sys.argv[1:])
assert raw[0].shape == (8400, 85)
for name, outputs in (("yolox", raw), ("yolov8", list(map(as_yolov8, raw)))):
    for score in (0.25, 0.001):
        calls = [postprocess(name, output, score) for output in outputs]
        times = [
            1000 * statistics.median(timeit.repeat(call, number=1, repeat=9)) for call in calls
        ]
        print(f"{name} at {score}: median {statistics.median(times):.2f}, worst {max(times):.2f}")


def twenty_masks(columns: np.ndarray) -> Callable[[], object]:
    """Return a call that decodes 20 masks for a 12-megapixel photo, from random prototypes."""
    rng = np.random.default_rng(0)
    columns = np.vstack([columns, rng.normal(size=(32, 8400))]).astype(np.float32)
    network = Network(path="", decoder="yolov8_seg", score_threshold=0.25)
    # Twenty confident boxes of their own classes, each a third of the canvas on a side.
    columns[4:84] *= 0.2
    for number in range(20):
        columns[:4, number], columns[4 + number, number] = (110 + 20 * number, 320, 213, 213), 0.9
    inputs = {
        "predictions": columns[None],
        "prototypes": rng.normal(size=(1, 32, 160, 160)).astype(np.float32),
    }
    geometry = np.array([3024, 4032, 480, 640, 80, 0, 640, 640])
    call = partial(postprocessor_of(network).read, inputs, 0, geometry)
    assert call()["count"] == 20
    return call


times = timeit.repeat(twenty_masks(as_yolov8(raw[0])), number=1, repeat=99)
print(f"20 masks: median {1000 * statistics.median(times):.2f}")
