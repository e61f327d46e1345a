"""One image a request through a real server, at several levels of concurrency."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import psutil

from preproc_gen.client import Client
from preproc_gen.client.connection import Connection
from preproc_gen.performance.bench import measurement
from preproc_gen.performance.bench.measurement import GENERATED, Measurement
from preproc_gen.performance.bench.baseline_models.opencv.opencv_letterbox import letterbox
from preproc_gen.performance.bench.baselines import OPENCV_MODEL, SINK_MODEL
from preproc_gen.performance.bench.workloads import Workload
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import ServerError
from preproc_gen.protocol.transport import TransportError
from preproc_gen.spec.model import Spec

BARE, PYTHON_OPENCV, ON_CLIENT = (
    "generated, bare tritonclient",
    "Python-backend OpenCV",
    "OpenCV on the client",
)


@dataclass(frozen=True)
class Contender:
    models: Sequence[str]
    pixels_of: Callable[[bytes], np.ndarray]


def contenders(client: Client, connection: Connection, spec: Spec) -> dict[str, Contender]:
    """Those that this server can run."""
    step = tensors.preprocess_model(spec.stem)

    def send(model: str, name: str, value: np.ndarray) -> dict[str, np.ndarray]:
        """The library's own call and reply, with nothing of the SDK around them."""
        try:
            return connection.transport.infer(model, {name: value[None]}, connection.timeout)
        except TransportError as error:
            raise ServerError(f"'{model}' failed during the benchmark: {error}") from error

    def bare(model: str, file: bytes) -> np.ndarray:
        return send(model, tensors.IMAGE, np.frombuffer(file, np.uint8))[tensors.PIXELS][0]

    def on_client(file: bytes) -> np.ndarray:
        pixels = letterbox(np.frombuffer(file, np.uint8), *size)
        send(SINK_MODEL, tensors.PIXELS, pixels)
        return pixels

    own = [step, tensors.guard_model(spec.stem), tensors.dali_model(spec.stem)]
    found = {GENERATED: Contender(own, lambda file: client.preprocess([file])[0].pixels)}
    if spec.input == "encoded" and not spec.per_request:
        name = BARE if connection.transport.protocol == "gRPC" else "generated, bare HTTP"
        found[name] = Contender(own, partial(bare, step if spec.model else spec.name))
    with suppress(ServerError):
        connection.config(OPENCV_MODEL)
        found[PYTHON_OPENCV] = Contender([OPENCV_MODEL], partial(bare, OPENCV_MODEL))
    with suppress(ServerError):
        size = connection.config(SINK_MODEL).input[0].dims[1:]
        found[ON_CLIENT] = Contender([SINK_MODEL], on_client)
    return found


def _processes(supervisor: int | None, models: Sequence[str]) -> list[int]:
    """tritonserver, and the Python processes of these models."""
    if supervisor is None:
        return []
    (server,) = psutil.Process(supervisor).children()
    stubs = [
        stub
        for stub in server.children()
        if any(f"/{model}/" in " ".join(stub.cmdline()) for model in models)
    ]
    return [process.pid for process in (server, *stubs)]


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
                processes = _processes(supervisor, contender.models)
                for pid in processes:
                    measurement.reset_peak_memory(pid)
                # This warm-up also finds the peak, while no other contender is using the server.
                runs[-1]()
                peak = sum(map(measurement.peak_megabytes, processes)) or None
                pixels = contender.pixels_of(files[0])
                sent = pixels.nbytes if name == ON_CLIENT else sum(map(len, files)) // len(files)
                error = error_of(pixels)
                group.append(Measurement("server", callers, workload.name, name, error, sent, peak))
            measurement.interleave(runs, group, rounds)
            results += group
    return results
