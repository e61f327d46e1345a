"""This module runs a whole job as a script would: OpenCV and onnxruntime, on every core."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from preproc_gen.models.feeding import run_network
from preproc_gen.models.network_file import open_session
from preproc_gen.models.result_kinds.kind import decoder_of, postprocessor_of
from preproc_gen.performance.bench import baselines_in_process, measurement
from preproc_gen.performance.bench.measurement import Round, RoundRunner
from preproc_gen.protocol import tensors
from preproc_gen.reference.decode import decode
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.resolve.cores import machine_cores
from preproc_gen.spec.model import Spec

# In a worker process, this holds the spec, the network's session and the barrier.
_worker: dict[str, Any] = {}


def _start(spec: Spec, path: Path, barrier: Any) -> None:
    """In a worker, load the network on one thread."""
    cv2.setNumThreads(1)
    measurement.keep_freed_memory()
    _worker.update(spec=spec, session=open_session(path, 1), barrier=barrier)


def _round(files: Sequence[bytes], seconds: float, _: int) -> Round:
    """In a worker, preprocess, run and decode one file after another for so many seconds."""
    spec = _worker["spec"]
    network = spec.model
    prepare = baselines_in_process.by_library(spec)
    # The inputs besides the pixels, such as the geometry, are computed before the timing starts.
    other_inputs = [reference_inputs(spec, preprocess(spec, decode(file).rgb)) for file in files]
    postprocessor = postprocessor_of(network) if spec.decoder else None
    # A role is the decoder's name for one of the network's outputs, such as "boxes".
    roles = (decoder_of(network).roles(network.outputs) or {}) if postprocessor else {}

    def step(number: int) -> int:
        index = number % len(files)
        inputs = other_inputs[index] | {
            tensors.PIXELS: prepare(np.frombuffer(files[index], np.uint8))
        }
        outputs = run_network(_worker["session"], network, [inputs])
        if postprocessor:
            by_role = {role: outputs[port.name] for role, port in roles.items()}
            postprocessor.result_for_image(by_role, 0, inputs[tensors.GEOMETRY])
        return 1

    # The barrier makes every process take one task, and start it at the same moment.
    _worker["barrier"].wait()
    return measurement.timed_round(step, seconds)


@contextmanager
def processes_on_each_core(spec: Spec, path: Path) -> Iterator[RoundRunner]:
    """Start one process for each core, and yield a runner that adds up their throughput."""
    context = multiprocessing.get_context("spawn")
    count = machine_cores()
    start_arguments = (spec, path, context.Barrier(count))
    with ProcessPoolExecutor(count, context, initializer=_start, initargs=start_arguments) as pool:

        def run_round(files: Sequence[bytes], seconds: float, callers: int) -> Round:
            rounds = list(pool.map(partial(_round, files, seconds), range(count)))
            latencies = [value for result in rounds for value in result.latencies]
            return Round(sum(result.images_per_second for result in rounds), latencies)

        yield run_round
