"""This module measures preprocessing through a real server, with one image in each request."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import psutil

from preproc_gen.client import Client
from preproc_gen.client.connection import Connection
from preproc_gen.performance.bench import measurement
from preproc_gen.performance.bench.baseline_models.opencv.opencv_letterbox import letterbox
from preproc_gen.performance.bench.baselines import OPENCV_MODEL, SINK_MODEL
from preproc_gen.performance.bench.measurement import GENERATED, Measurement, Schedule
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import ServerError
from preproc_gen.protocol.transport import TransportError
from preproc_gen.spec.model import Spec

BARE_GRPC, BARE_HTTP = "generated, bare tritonclient", "generated, bare HTTP"
PYTHON_OPENCV, ON_CLIENT = "Python-backend OpenCV", "OpenCV on the client"


@dataclass(frozen=True)
class Contender:
    """Holds one way to turn a file into pixels, and the server's models that it uses."""

    models: Sequence[str]
    pixels_of: Callable[[bytes], np.ndarray]


def contenders(client: Client, connection: Connection, spec: Spec) -> dict[str, Contender]:
    """Return the generated pipeline and those baselines that this server has, by their names."""

    def send(model: str, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
        """Call a model directly through the transport, with none of the SDK's own work."""
        try:
            return connection.transport.infer(model, {name: values[None]}, connection.timeout)
        except TransportError as error:
            raise ServerError(f"'{model}' failed during the benchmark: {error}") from error

    def on_server(model: str, file: bytes) -> np.ndarray:
        return send(model, tensors.IMAGE, np.frombuffer(file, np.uint8))[tensors.PIXELS][0]

    def on_client(size: Sequence[int], file: bytes) -> np.ndarray:
        pixels = letterbox(np.frombuffer(file, np.uint8), *size)
        send(SINK_MODEL, tensors.PIXELS, pixels)
        return pixels

    # These are all the steps that such a pipeline can have. They serve only to find its workers.
    steps = [
        tensors.gate_model(spec.stem),
        tensors.guard_model(spec.stem),
        tensors.dali_model(spec.stem),
        tensors.preprocess_model(spec.stem),
        tensors.exit_model(spec.stem),
    ]
    available = {GENERATED: Contender(steps, lambda file: client.preprocess([file])[0].pixels)}
    if spec.input == "encoded" and not spec.per_request:
        name = BARE_GRPC if connection.transport.protocol == "gRPC" else BARE_HTTP
        available[name] = Contender(steps, partial(on_server, spec.name))
    # Asking for a config raises ServerError if the server does not have that baseline.
    with suppress(ServerError):
        connection.config(OPENCV_MODEL)
        available[PYTHON_OPENCV] = Contender([OPENCV_MODEL], partial(on_server, OPENCV_MODEL))
    with suppress(ServerError):
        size = connection.config(SINK_MODEL).input[0].dims[1:]
        available[ON_CLIENT] = Contender([SINK_MODEL], partial(on_client, size))
    return available


def _server_pids(supervisor_pid: int | None, models: Sequence[str]) -> list[int]:
    """Return the ids of tritonserver and of these models' workers, or none for a remote server."""
    if supervisor_pid is None:
        return []
    (server,) = psutil.Process(supervisor_pid).children()
    pids = [server.pid]
    for worker in server.children():
        command_line = " ".join(worker.cmdline())
        if any(f"/{model}/" in command_line for model in models):
            pids.append(worker.pid)
    return pids


def measure_served(
    spec: Spec,
    contenders_by_name: Mapping[str, Contender],
    schedule: Schedule,
    supervisor_pid: int | None,
) -> list[Measurement]:
    """Measure each contender's speed, error and memory, at each workload and concurrency."""
    cv2.setNumThreads(1)
    results = []
    for workload in schedule.workloads:
        files = workload.files
        measure_error = workload.error_meter(spec)
        mean_file_bytes = sum(map(len, files)) // len(files)
        for callers in schedule.concurrencies:
            group, runs = [], []
            for name, contender in contenders_by_name.items():
                runner = measurement.closed_loop(contender.pixels_of)
                run = partial(runner, files, schedule.seconds, callers)
                pids = _server_pids(supervisor_pid, contender.models)
                for pid in pids:
                    measurement.reset_peak_memory(pid)
                # This warm-up also finds the peak, while no other contender is using the server.
                run()
                # A remote server has no process ids, and so no peak.
                peak = sum(map(measurement.peak_megabytes, pids)) or None
                pixels = contender.pixels_of(files[0])
                sent = pixels.nbytes if name == ON_CLIENT else mean_file_bytes
                error = measure_error(pixels)
                group.append(Measurement("server", callers, workload.name, name, error, sent, peak))
                runs.append(run)
            measurement.interleave(runs, group, schedule.rounds)
            results += group
    return results
