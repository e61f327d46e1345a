"""This module times the preprocessing from JPEG bytes to a tensor, with no server.

Each contender runs in a process of its own, and all of those are pinned to the same cores.
"""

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
from preproc_gen.performance.bench import baselines_in_process, measurement
from preproc_gen.performance.bench.baselines import is_plain_letterbox
from preproc_gen.performance.bench.measurement import GENERATED, Measurement, Round
from preproc_gen.performance.bench.workloads import Workload
from preproc_gen.protocol import tensors
from preproc_gen.reference.filters import PILLOW_FILTERS
from preproc_gen.runtime.screening import screen_request
from preproc_gen.serving.in_process.transport import open_spec
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

# These are the baselines' names in a report. The usual recipe is what most DALI examples show.
USUAL_RECIPE, RECIPE_NO_ANTIALIAS = "usual DALI recipe", "usual, antialias off"
OPENCV, PILLOW, DECODING = "OpenCV and NumPy", "Pillow and NumPy", "decoding alone"

# Takes a batch of files, and returns a list of arrays or a DALI batch.
RunBatch = Callable[[list[np.ndarray]], Any]

# In a worker process, this holds its instances, its batch size and the current files.
_worker: dict[str, Any] = {}


def _contender_names(spec: Spec) -> list[str]:
    recipes = []
    if spec.engine == "dali" and is_plain_letterbox(spec):
        recipes = [USUAL_RECIPE, RECIPE_NO_ANTIALIAS]
    elif spec.engine == "dali" and spec.crop and spec.resize.mode == "not_smaller":
        recipes = [USUAL_RECIPE]
    library = PILLOW if spec.resize.filter in PILLOW_FILTERS else OPENCV
    return [GENERATED, *recipes, library, DECODING]


def _open_contender(name: str, spec: Spec, threads: int, batch_size: int) -> RunBatch:
    """Return one instance of a contender."""
    if name == DECODING:
        decode = baselines_in_process.decode_only()
        return lambda files: [decode(file) for file in files]
    if name in (OPENCV, PILLOW):
        prepare = baselines_in_process.by_library(spec)
        return lambda files: [prepare(file) for file in files]
    if spec.engine == "dali":
        return _open_dali(name, spec, threads, batch_size)
    # This runs the Python engine's step alone. There is no server, so no request is queued or shed.
    model = tensors.preprocess_model(spec.stem)
    run = partial(open_spec(spec).runner.run, model, wanted=[tensors.PIXELS])
    return lambda files: [run({tensors.IMAGE: file[None]})[tensors.PIXELS][0] for file in files]


def _open_dali(name: str, spec: Spec, threads: int, batch_size: int) -> RunBatch:
    """Return the usual recipe, or the generated graph with the guard's checks in front."""
    from preproc_gen.build.engines.dali import build, recipes, serialized
    from preproc_gen.build.engines.dali.runner import DALI_VERSION, Runner

    if name == GENERATED:
        graph = build.build_model(spec)
    elif spec.crop:
        graph = recipes.centre_crop_recipe(spec)
    else:
        graph = recipes.usual_recipe(spec, antialias=name == USUAL_RECIPE)
    runner = Runner(serialized.for_dali(graph, DALI_VERSION), batch_size, threads)
    if name != GENERATED:
        return lambda files: runner.run_in_place({tensors.IMAGE: files})[0]
    limits, lane_names = upload_limits(spec), [lane.name for lane in lanes(spec)]

    def run_guarded(files: list[np.ndarray]) -> Any:
        screen_request(limits, files, None)
        lane_inputs = {name: [np.zeros(1, np.uint8)] * len(files) for name in lane_names}
        return runner.run_in_place({tensors.IMAGE: files, **lane_inputs})[0]

    return run_guarded


def _start(name: str, spec: Spec, cores: int, batch_size: int) -> None:
    """In a worker, open a one-thread instance for each core, or on a GPU one with all threads."""
    cv2.setNumThreads(1)
    on_gpu = spec.serving.device == "gpu" and name in (GENERATED, USUAL_RECIPE, RECIPE_NO_ANTIALIAS)
    thread_counts = [cores] if on_gpu else [1] * cores
    instances = [_open_contender(name, spec, threads, batch_size) for threads in thread_counts]
    _worker.update(instances=instances, batch_size=batch_size)


def _warm_up(files: list[bytes]) -> np.ndarray:
    """In a worker, warm up on these files, and return the output for the first."""
    measurement.reset_peak_memory(os.getpid())
    _worker["files"] = [np.frombuffer(bytearray(file), np.uint8) for file in files]
    for number in range(len(_worker["instances"])):
        _run_batch(number)
    batch = _worker["instances"][0](_worker["files"][:1])
    return np.array(batch[0] if isinstance(batch, list) else batch.as_cpu()[0])


def _run_batch(number: int) -> int:
    """In a worker, run the batch with this number, and return its size."""
    files, batch_size, instances = _worker["files"], _worker["batch_size"], _worker["instances"]
    batch = [files[(number * batch_size + index) % len(files)] for index in range(batch_size)]
    # `timed_round` numbers the calls so that each thread always gets the same instance.
    instances[number % len(instances)](batch)
    return batch_size


def _timed_round(seconds: float) -> Round:
    return measurement.timed_round(_run_batch, seconds, len(_worker["instances"]))


def _run_round_in(worker: ProcessPoolExecutor, seconds: float) -> Round:
    return worker.submit(_timed_round, seconds).result()


def _peak_megabytes() -> int:
    return measurement.peak_megabytes(os.getpid())


def _pinned_worker(cores: int) -> ProcessPoolExecutor:
    """Start a worker process that may use only `cores` cores.

    A new process inherits its parent's cores, so this process pins itself for that moment. The
    worker is then pinned before any library starts a thread.
    """
    allowed_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed_cores)[:cores])
    # Every contender gets the allocator settings that the servers have.
    os.environ.update(ALLOCATOR | os.environ)
    try:
        worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        # The pool starts its process only for its first task.
        worker.submit(os.getpid)
    finally:
        os.sched_setaffinity(0, allowed_cores)
    return worker


def measure_in_process(
    spec: Spec,
    workloads: Sequence[Workload],
    core_counts: Sequence[int],
    batch_size: int,
    rounds: int,
    seconds: float,
) -> list[Measurement]:
    """Measure each contender's speed, error and memory, at each workload and number of cores."""
    results: list[Measurement] = []
    with ExitStack() as stack:
        workers = {
            (cores, name): stack.enter_context(_pinned_worker(cores))
            for cores in core_counts
            for name in _contender_names(spec)
        }
        starts = [
            worker.submit(_start, name, spec, cores, batch_size)
            for (cores, name), worker in workers.items()
        ]
        for start in starts:
            start.result()
        for workload in workloads:
            group = []
            measure_error = workload.error_meter(spec)
            for (cores, name), worker in workers.items():
                pixels = worker.submit(_warm_up, workload.files).result()
                error = None if name == DECODING else measure_error(pixels)
                group.append(Measurement("in process", cores, workload.name, name, error))
            runs = [partial(_run_round_in, worker, seconds) for worker in workers.values()]
            measurement.interleave(runs, group, rounds)
            for result, worker in zip(group, workers.values(), strict=True):
                result.peak_megabytes = worker.submit(_peak_megabytes).result()
            results += group
    return results
