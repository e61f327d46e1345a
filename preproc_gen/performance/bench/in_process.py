"""From JPEG bytes to a tensor, each contender in a process of its own on the same cores."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import cv2
import numpy as np

from preproc_gen.build.engines.dali.inputs import lanes
from preproc_gen.build.repository.container import ALLOCATOR
from preproc_gen.performance.bench import measurement, baselines_in_process
from preproc_gen.performance.bench.measurement import GENERATED, Measurement, Round
from preproc_gen.performance.bench.baselines import is_plain_letterbox
from preproc_gen.performance.bench.workloads import Workload
from preproc_gen.protocol import tensors
from preproc_gen.reference.filters import PILLOW_FILTERS
from preproc_gen.runtime.screening import screen_request
from preproc_gen.serving.in_process.transport import of_spec
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

USUAL, USUAL_NO_ANTIALIAS = "usual DALI recipe", "usual, antialias off"
OPENCV, PILLOW, DECODING = "OpenCV and NumPy", "Pillow and NumPy", "decoding alone"

# The state of a worker process.
_worker: dict[str, Any] = {}


def _contenders(spec: Spec) -> list[str]:
    usual = (
        [USUAL, USUAL_NO_ANTIALIAS] if spec.engine == "dali" and is_plain_letterbox(spec) else []
    )
    return [GENERATED, *usual, PILLOW if spec.resize.filter in PILLOW_FILTERS else OPENCV, DECODING]


def _contender(
    name: str, spec: Spec, threads: int, batch_size: int
) -> Callable[[list[np.ndarray]], Any]:
    if name in (OPENCV, PILLOW, DECODING):
        way = baselines_in_process.floor() if name == DECODING else baselines_in_process.by_library(spec)
        return lambda files: list(map(way, files))
    if spec.engine != "dali":
        run = partial(of_spec(spec).runner.run, spec.ensemble, wanted=[tensors.PIXELS])
        return lambda files: [run({tensors.IMAGE: file[None]})[tensors.PIXELS][0] for file in files]

    from preproc_gen.build.engines.dali import build, recipes, serialized
    from preproc_gen.build.engines.dali.runner import DALI_VERSION, Runner

    graph = (
        build.build_model(spec)
        if name == GENERATED
        else recipes.usual_recipe(spec, antialias=name == USUAL)
    )
    runner = Runner(serialized.for_dali(graph, DALI_VERSION), batch_size, threads)
    if name != GENERATED:
        return lambda files: runner.run_in_place({tensors.IMAGE: files})[0]
    limits, lane = upload_limits(spec), np.zeros(1, np.uint8)

    def guarded(files: list[np.ndarray]) -> Any:
        screen_request(limits, files, None)
        in_lanes = {each.name: [lane] * len(files) for each in lanes(spec)}
        return runner.run_in_place({tensors.IMAGE: files, **in_lanes})[0]

    return guarded


def _start(name: str, spec: Spec, cores: int, batch_size: int) -> None:
    """An instance for each core, as a server has. A GPU's one instance gets them all as threads."""
    cv2.setNumThreads(1)
    on_gpu = spec.serving.device == "gpu" and name in (GENERATED, USUAL, USUAL_NO_ANTIALIAS)
    threads = [cores] if on_gpu else [1] * cores
    _worker.update(
        runs=[_contender(name, spec, each, batch_size) for each in threads], batch_size=batch_size
    )


def _load(files: list[bytes]) -> np.ndarray:
    """Warm up on these files, and return the output for the first."""
    measurement.reset_peak_memory(os.getpid())
    _worker["files"] = [np.frombuffer(bytearray(file), np.uint8) for file in files]
    for number in range(len(_worker["runs"])):
        _step(number)
    batch = _worker["runs"][0](_worker["files"][:1])
    return np.array(batch[0] if isinstance(batch, list) else batch.as_cpu()[0])


def _step(number: int) -> int:
    files, size, runs = _worker["files"], _worker["batch_size"], _worker["runs"]
    runs[number % len(runs)]([files[(number * size + index) % len(files)] for index in range(size)])
    return size


def _round(seconds: float) -> Round:
    return measurement.timed_round(_step, seconds, len(_worker["runs"]))


def _peak() -> int:
    return measurement.peak_megabytes(os.getpid())


def _pinned_worker(cores: int) -> ProcessPoolExecutor:
    """Started under the narrower affinity, so that every library's threads inherit it."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    # Every contender gets the allocator that the servers have.
    os.environ.update(ALLOCATOR | os.environ)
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
            for name in _contenders(spec)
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
