"""This script measures the milliseconds in each part of the Python engine, on one core.

Usage: stages.py PHOTO
"""

import os
import statistics
import sys
import timeit
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from preproc_gen.checks.text_table import table
from preproc_gen.performance.bench import baselines_in_process
from preproc_gen.performance.bench.measurement import keep_freed_memory
from preproc_gen.performance.bench.workloads import Workload, workloads
from preproc_gen.reference.geometry import resized_size
from preproc_gen.resolve.loading import spec_from
from preproc_gen.serving.in_process.transport import open_spec


def engine(tensor: dict[str, str]):
    """Return a function that runs the letterbox with these keys under `tensor`."""
    spec = spec_from({"engine": "python", "tensor": tensor})
    return partial(open_spec(spec).runner.run, spec.ensemble)


def stages(workload: Workload) -> list[str]:
    """Return the table's row for one size of image."""
    file, decode = np.frombuffer(workload.files[0], np.uint8), baselines_in_process.decode_only()
    image = decode(file).copy()
    size = resized_size(spec_from({}).resize, *image.shape[:2])[::-1]
    calls = [lambda: decode(file), lambda: cv2.resize(image, size)]
    for tensor in ({"dtype": "uint8", "layout": "hwc"}, {"dtype": "uint8"}, {}):
        calls.append(lambda model=engine(tensor): model({"image": file[None]}))  # noqa: B008
    rounds = [[min(timeit.repeat(call, number=1, repeat=3)) for call in calls] for _ in range(15)]
    floor, resize, *totals = (
        1000 * statistics.median(times) for times in zip(*rounds, strict=True)
    )
    return [
        workload.name,
        f"{floor:.2f}",
        f"{resize:.2f}",
        *(f"{total:.2f} ({total / floor:.2f}x)" for total in totals),
    ]


cv2.setNumThreads(1)
keep_freed_memory()
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
rows = [stages(workload) for workload in workloads([], Path(sys.argv[1]))]
print(table(["image", "floor", "cv2.resize", "to uint8 HWC", "to uint8 CHW", "to float32"], rows))
