"""Milliseconds in each stage, for one image on one core. Usage: stages.py PHOTO"""

import os
import statistics
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from preproc_gen.bench.rival_models.opencv.opencv_letterbox import letterbox
from preproc_gen.bench.workloads import workloads
from preproc_gen.engines.dali import build, geometry, intake, recipes, serialized
from preproc_gen.engines.dali.nodes import Node, constant
from preproc_gen.engines.dali.resize import resize
from preproc_gen.engines.dali.runner import DALI_VERSION, Runner
from preproc_gen.output.table import table
from preproc_gen.reference.geometry import resized_size
from preproc_gen.resolve.loading import spec_from
from preproc_gen.tensors import Signature

PIXELS = [Signature("image", "uint8", (-1, -1, 3))]


def in_dali(model: bytes, value: np.ndarray) -> Callable[[], object]:
    runner = Runner(serialized.for_dali(model, DALI_VERSION), 1, 1)
    return lambda: runner.run_in_place({"image": [value]})


def stages(name: str, jpeg: bytes, side: int = 640) -> list[str]:
    spec = spec_from({"resize": {"height": side, "width": side}})
    file = np.frombuffer(jpeg, np.uint8)
    image = np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR))
    size = resized_size(spec.resize, *image.shape[:2])[::-1]

    def resizing(inputs: dict[str, Node]) -> list[Node]:
        pixels, source = intake.take_raw(spec, inputs["image"])
        return [resize(spec, pixels, geometry.sizes_of(spec, source, constant([side, side])))]

    calls = [
        in_dali(recipes.decoding_alone(spec), file),
        lambda: cv2.imdecode(file, cv2.IMREAD_COLOR),
        in_dali(build.serialize(resizing, PIXELS, PIXELS), image),
        lambda: cv2.resize(image, size),
        in_dali(build.build_model(spec), file),
        lambda: letterbox(file, side, side),
    ]
    rounds = [[min(timeit.repeat(call, number=1, repeat=3)) for call in calls] for _ in range(15)]
    times = [1000 * statistics.median(column) for column in zip(*rounds, strict=True)]
    return [name, *(f"{times[index]:.1f} / {times[index + 1]:.1f}" for index in (0, 2, 4))]


cv2.setNumThreads(1)
tiny = cv2.imencode(".jpg", np.zeros((8, 8, 3), np.uint8))[1].tobytes()
unpinned = stages("8x8 to 8x8, on any core", tiny, 8)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
rows = [stages(each.name, each.files[0]) for each in workloads([], Path(sys.argv[1]))]
rows += [stages("8x8 to 8x8", tiny, 8), unpinned]
print(table(["DALI / OpenCV", "decode", "resize", "whole"], rows))
