"""One image a request through a real server, at several levels of concurrency."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from model_repo_templates.rivals.opencv.opencv_letterbox import letterbox
from preproc_gen import tensors
from preproc_gen.bench import measurement
from preproc_gen.bench.measurement import GENERATED, Measurement
from preproc_gen.bench.rivals import OPENCV_MODEL, SINK_MODEL
from preproc_gen.bench.workloads import Workload
from preproc_gen.client import Client
from preproc_gen.client.connection import Connection
from preproc_gen.errors import ServerError
from preproc_gen.spec.model import Spec

BARE, PYTHON_OPENCV, ON_CLIENT = (
    "generated, bare tritonclient",
    "Python-backend OpenCV",
    "OpenCV on the client",
)


@dataclass(frozen=True)
class Contender:
    model: str
    pixels_of: Callable[[bytes], np.ndarray]


def contenders(client: Client, connection: Connection, spec: Spec) -> dict[str, Contender]:
    """Those that this server can run."""
    step = tensors.preprocess_model(spec.name)

    def bare(model: str, file: bytes) -> np.ndarray:
        sent = np.frombuffer(file, np.uint8)[None]
        return connection.bare_infer(model, tensors.IMAGE, sent).as_numpy(tensors.PIXELS)[0]

    def on_client(file: bytes) -> np.ndarray:
        pixels = letterbox(np.frombuffer(file, np.uint8), *size)
        connection.bare_infer(SINK_MODEL, tensors.PIXELS, pixels[None])
        return pixels

    found = {GENERATED: Contender(step, lambda file: client.preprocess([file])[0].pixels)}
    if spec.input == "encoded" and not spec.per_request:
        found[BARE] = Contender(step, partial(bare, step if spec.model else spec.name))
    with suppress(ServerError):
        connection.config(OPENCV_MODEL)
        found[PYTHON_OPENCV] = Contender(OPENCV_MODEL, partial(bare, OPENCV_MODEL))
    with suppress(ServerError):
        size = connection.config(SINK_MODEL).input[0].dims[1:]
        found[ON_CLIENT] = Contender(SINK_MODEL, on_client)
    return found


def _processes(supervisor: int | None, model: str) -> list[int]:
    """tritonserver, and the Python processes of one model."""
    if supervisor is None:
        return []
    server, *stubs = measurement.descendants(supervisor)
    return [
        server,
        *(pid for pid in stubs if model.encode() in Path(f"/proc/{pid}/cmdline").read_bytes()),
    ]


def measure_served(
    spec: Spec,
    rivals: dict[str, Contender],
    workloads: Sequence[Workload],
    concurrencies: Sequence[int],
    rounds: int,
    seconds: float,
    supervisor: int | None,
) -> list[Measurement]:
    cv2.setNumThreads(1)
    results = []
    for workload in workloads:
        files, error_of = workload.files, workload.error_meter(spec)

        def step(contender: Contender, number: int, files: list[bytes] = files) -> int:
            contender.pixels_of(files[number % len(files)])
            return 1

        for callers in concurrencies:
            group, runs = [], []
            for name, contender in rivals.items():
                runs.append(
                    partial(measurement.timed_round, partial(step, contender), seconds, callers)
                )
                processes = _processes(supervisor, contender.model)
                for pid in processes:
                    measurement.reset_peak_memory(pid)
                # This warm-up also finds the peak, while no other contender is using the server.
                runs[-1]()
                peak = sum(map(measurement.memory_megabytes, processes)) or None
                pixels = contender.pixels_of(files[0])
                sent = pixels.nbytes if name == ON_CLIENT else sum(map(len, files)) // len(files)
                error = error_of(pixels)
                group.append(Measurement("server", callers, workload.name, name, error, sent, peak))
            measurement.interleave(runs, group, rounds)
            results += group
    return results
