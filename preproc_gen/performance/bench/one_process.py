"""The whole job as a script does it: OpenCV and onnxruntime, in one process on each core."""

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
from preproc_gen.performance.bench import measurement, baselines_in_process
from preproc_gen.performance.bench.measurement import Round, Way
from preproc_gen.protocol import tensors
from preproc_gen.reference.decode import decode
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.serving.in_process.transport import core_count
from preproc_gen.spec.model import Spec

# The state of a worker process.
_worker: dict[str, Any] = {}


def _start(spec: Spec, path: Path, barrier: Any) -> None:
    cv2.setNumThreads(1)
    measurement.keep_freed_memory()
    _worker.update(spec=spec, session=open_session(path, 1), barrier=barrier)


def _round(files: Sequence[bytes], seconds: float, _: int) -> Round:
    spec = _worker["spec"]
    network, prepare = spec.model, baselines_in_process.by_library(spec)
    others = [reference_inputs(spec, preprocess(spec, decode(each).rgb)) for each in files]
    postprocessor = postprocessor_of(network) if spec.decoder else None
    roles = (postprocessor and decoder_of(network).roles(network.outputs)) or {}

    def step(number: int) -> int:
        index = number % len(files)
        inputs = others[index] | {tensors.PIXELS: prepare(np.frombuffer(files[index], np.uint8))}
        outputs = run_network(_worker["session"], network, [inputs])
        if postprocessor:
            by_role = {role: outputs[port.name] for role, port in roles.items()}
            postprocessor.read(by_role, 0, inputs[tensors.GEOMETRY])
        return 1

    _worker["barrier"].wait()
    return measurement.timed_round(step, seconds)


@contextmanager
def processes_on_each_core(spec: Spec, path: Path) -> Iterator[Way]:
    context, count = multiprocessing.get_context("spawn"), core_count()
    with ProcessPoolExecutor(count, context, _start, (spec, path, context.Barrier(count))) as pool:

        def way(files: Sequence[bytes], seconds: float, callers: int) -> Round:
            rounds = list(pool.map(partial(_round, files, seconds), range(count)))
            latencies = [each for one in rounds for each in one.latencies]
            return Round(sum(each.images_per_second for each in rounds), latencies)

        yield way
