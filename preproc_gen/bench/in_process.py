"""From JPEG bytes to a tensor, each contender in a process of its own on the same cores."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from preproc_gen.bench import measurement
from preproc_gen.bench.measurement import GENERATED, Measurement, Round
from preproc_gen.bench.workloads import Workload
from preproc_gen.spec.model import Spec

USUAL, USUAL_NO_ANTIALIAS = "usual DALI recipe", "usual, antialias off"
OPENCV, DECODING = "OpenCV and NumPy", "decoding alone"
CONTENDERS = (GENERATED, USUAL, USUAL_NO_ANTIALIAS, OPENCV, DECODING)

# The state of a worker process.
_worker: dict[str, Any] = {}


def _contender(
    name: str, spec: Spec, cores: int, batch_size: int
) -> Callable[[list[np.ndarray]], Any]:
    if name == OPENCV:
        import cv2

        from preproc_gen.bench.rival_models.opencv.opencv_letterbox import letterbox

        cv2.setNumThreads(1)
        each = ThreadPoolExecutor(cores).map if cores > 1 else map
        return lambda files: list(each(lambda file: letterbox(file, *spec.canvas), files))

    from preproc_gen.engines.dali import build, recipes, serialized
    from preproc_gen.engines.dali.runner import DALI_VERSION, Runner

    if name == GENERATED:
        model = serialized.for_dali(build.build_model(spec), DALI_VERSION)
    elif name == DECODING:
        model = recipes.decoding_alone(spec)
    else:
        model = recipes.usual_recipe(spec, antialias=name == USUAL)
    runner = Runner(model, batch_size, cores)
    return lambda files: runner.run_in_place({"image": files})[0]


def _start(name: str, spec: Spec, cores: int, batch_size: int) -> None:
    _worker.update(run=_contender(name, spec, cores, batch_size), batch_size=batch_size)


def _load(files: list[bytes]) -> np.ndarray:
    """Warm up on these files, and return the output for the first."""
    measurement.reset_peak_memory(os.getpid())
    _worker["files"] = [np.frombuffer(file, np.uint8) for file in files]
    _step(0)
    batch = _worker["run"](_worker["files"][:1])
    return np.array(batch[0] if isinstance(batch, list) else batch.as_cpu()[0])


def _step(number: int) -> int:
    files, size = _worker["files"], _worker["batch_size"]
    _worker["run"]([files[(number * size + index) % len(files)] for index in range(size)])
    return size


def _round(seconds: float) -> Round:
    return measurement.timed_round(_step, seconds)


def _peak() -> int:
    return measurement.peak_megabytes(os.getpid())


def _pinned_worker(cores: int) -> ProcessPoolExecutor:
    """Started under the narrower affinity, so that every library's threads inherit it."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        worker.submit(os.getpid)
    finally:
        os.sched_setaffinity(0, allowed)
    return worker


def measure_in_process(
    spec: Spec,
    workloads: Sequence[Workload],
    core_counts: Sequence[int],
    batch_size: int,
    rounds: int,
    seconds: float,
) -> list[Measurement]:
    results: list[Measurement] = []
    with ExitStack() as stack:
        workers = {
            (cores, name): stack.enter_context(_pinned_worker(cores))
            for cores in core_counts
            for name in CONTENDERS
        }
        starts = [
            each.submit(_start, name, spec, cores, batch_size)
            for (cores, name), each in workers.items()
        ]
        for start in starts:
            start.result()
        for workload in workloads:
            group, error_of = [], workload.error_meter(spec)
            for (cores, name), worker in workers.items():
                pixels = worker.submit(_load, workload.files).result()
                error = None if name == DECODING else error_of(pixels)
                group.append(Measurement("in process", cores, workload.name, name, error))
            runs = [
                partial(lambda each: each.submit(_round, seconds).result(), each)
                for each in workers.values()
            ]
            measurement.interleave(runs, group, rounds)
            for result, worker in zip(group, workers.values(), strict=True):
                result.peak_megabytes = worker.submit(_peak).result()
            results += group
    return results
