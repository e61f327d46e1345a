"""A whole model through Triton, beside the same model in one process."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from preproc_gen import tensors
from preproc_gen.answers.registry import decode_outputs, decoded_outputs
from preproc_gen.bench import measurement, rivals_in_process
from preproc_gen.bench.measurement import GENERATED, Measurement
from preproc_gen.bench.workloads import Workload
from preproc_gen.client import Client
from preproc_gen.client.client import pipeline_of, run_job
from preproc_gen.client.core import all_good
from preproc_gen.errors import InputError
from preproc_gen.feeding import network_batch, run_network
from preproc_gen.reference.decode import decode
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.repository.writing import write_pipeline
from preproc_gen.resolve.resolution import Resolved
from preproc_gen.server.local import LocalServer
from preproc_gen.server.statistics import step_counters

ONE_PROCESS = "OpenCV and onnxruntime"


def _in_one_process(resolved: Resolved, files: Sequence[bytes]) -> Callable[[int], int]:
    spec, network, file = resolved.spec, resolved.spec.model, resolved.network
    assert network and file
    prepare = rivals_in_process.by_library(spec)
    beside = [reference_inputs(spec, preprocess(spec, decode(each).rgb)) for each in files]

    def step(number: int) -> int:
        index = number % len(files)
        inputs = beside[index] | {tensors.PIXELS: prepare(np.frombuffer(files[index], np.uint8))}
        outputs = run_network(file.session, network, [inputs])
        if spec.decoder:
            decode_outputs(spec, outputs, inputs[tensors.GEOMETRY], {})
        return 1

    return step


def _bytes_into_python(client: Client, resolved: Resolved, file: bytes) -> int | None:
    """Of the network's outputs, for one image."""
    spec, network, served = resolved.spec, resolved.spec.model, pipeline_of(client)
    if not network or not spec.decoder:
        return None
    job = served.preprocessing({})
    prepared = job.infer({tensors.IMAGE: np.frombuffer(file, np.uint8)[None]})
    inputs = network_batch(network, [{name: rows[0] for name, rows in prepared.items()}])
    outputs = served.connection.infer(tensors.network_model(spec.stem), inputs)
    raw = {name: outputs[port.name] for name, port in decoded_outputs(network).items()}
    if (cut := tensors.candidates_model(spec.stem)) in served.connection.ready_models():
        raw |= served.connection.infer(cut, {"predictions": raw["network_predictions"]})
    return sum(values.nbytes for values in raw.values()) // len(next(iter(inputs.values())))


def measure_model(
    resolved: Resolved,
    workloads: Sequence[Workload],
    concurrencies: Sequence[int],
    rounds: int,
    seconds: float,
) -> tuple[list[Measurement], list[dict[str, Any]]]:
    """The measurements, and the time in each step for each of them."""
    spec, results, steps = resolved.spec, [], []
    if not resolved.network or resolved.network.session is None:
        raise InputError("--model needs an ONNX file, since a plan runs only in the container.")
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        write_pipeline(spec, Path(scratch) / "models", resolved.network)
        with (
            LocalServer(Path(scratch) / "models") as server,
            Client(server.url, spec.name) as client,
        ):
            served = pipeline_of(client)
            job = served.answers()
            for workload in workloads:
                files = workload.files

                def through_triton(number: int, files: list[bytes] = files) -> int:
                    return len(all_good(run_job(job, [files[number % len(files)]])))

                ways = {GENERATED: through_triton, ONE_PROCESS: _in_one_process(resolved, files)}
                crossing = _bytes_into_python(client, resolved, files[0])
                for callers in concurrencies:
                    runs = [
                        partial(measurement.timed_round, way, seconds, callers)
                        for way in ways.values()
                    ]
                    for run in runs:
                        run()
                    group = [Measurement("server", callers, workload.name, name) for name in ways]
                    before = step_counters(served.connection, served.ensemble)
                    measurement.interleave(runs, group, rounds)
                    results += group
                    place = {"workload": workload.name, "parallelism": callers}
                    for step, now in step_counters(served.connection, served.ensemble).items():
                        reaching = (
                            crossing if step == tensors.postprocess_model(spec.stem) else None
                        )
                        times = now.since(before[step]).as_json()
                        steps.append(place | {"step": step, **times, "network_bytes": reaching})
    return results, steps
