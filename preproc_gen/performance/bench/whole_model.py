"""A whole endpoint, beside the other ways to do its job."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.build.repository.writing import write_pipeline
from preproc_gen.client import Client
from preproc_gen.client.client import concurrency_of, pipeline_of, run_job
from preproc_gen.client.core import ServedPipeline, all_good
from preproc_gen.performance.bench import baselines, measurement
from preproc_gen.performance.bench.measurement import (
    GENERATED,
    Measurement,
    Schedule,
    Way,
    by_callers,
)
from preproc_gen.performance.bench.one_process import processes_on_each_core
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.resolution import Resolved
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.statistics import step_counters

ONE_PROCESS, NO_SERVER, BY_HAND = (
    "OpenCV and onnxruntime",
    "generated, no server",
    "ensemble by hand",
)

# The measurements, and the time in each step for each of them.
Results = tuple[list[Measurement], list[dict[str, Any]]]


def through_sdk(served: ServedPipeline) -> Way:
    job = served.answers()
    return by_callers(lambda file: all_good(run_job(job, [file])))


def measure_endpoint(
    served: ServedPipeline, others: Mapping[str, Way], schedule: Schedule
) -> Results:
    ways, results, steps = {GENERATED: through_sdk(served), **others}, [], []
    for workload, callers in product(schedule.workloads, schedule.concurrencies):
        runs = [partial(way, workload.files, schedule.seconds, callers) for way in ways.values()]
        for run in runs:
            run()
        group = [Measurement("server", callers, workload.name, name) for name in ways]
        before = step_counters(served.connection, served.ensemble)
        measurement.interleave(runs, group, schedule.rounds)
        results += group
        for step, now in step_counters(served.connection, served.ensemble).items():
            place = {"workload": workload.name, "parallelism": callers, "step": step}
            steps.append(place | now.since(before[step]).as_json())
    return results, steps


def _without_a_server(
    stack: ExitStack, resolved: Resolved, models: Path
) -> Iterator[tuple[str, Way]]:
    assert resolved.network
    client = stack.enter_context(Client.local(models, resolved.spec.name))
    local = through_sdk(pipeline_of(client))
    yield NO_SERVER, lambda files, seconds, _: local(files, seconds, concurrency_of(client))
    if resolved.spec.is_staged:
        return
    yield (
        ONE_PROCESS,
        stack.enter_context(processes_on_each_core(resolved.spec, resolved.network.path)),
    )


def measure_model(resolved: Resolved, schedule: Schedule, is_free: bool) -> Results:
    """With a network that is nearly free, the rival is a hand-written ensemble."""
    spec, file = resolved.spec, resolved.network
    if not file or file.session is None:
        raise InputError("--model needs an ONNX file, since a plan runs only in the container.")
    with ExitStack() as stack:
        models = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "models"
        write_pipeline(spec, models, file)
        if is_free:
            baselines.write_ensemble_by_hand(spec, file.path, models)
        server = stack.enter_context(LocalServer(models))
        served = stack.enter_context(closing(ServedPipeline(server.url, spec.name)))

        if not is_free:
            others = dict(_without_a_server(stack, resolved, models))
            return measure_endpoint(served, others, schedule)
        # The same bare call to both, so that only the endpoints differ.
        names = {GENERATED: spec.name, BY_HAND: baselines.BY_HAND_MODEL}
        ways = {way: by_callers(partial(_send, served, model)) for way, model in names.items()}
        return measure_endpoint(served, ways, schedule)


def _send(served: ServedPipeline, model: str, file: bytes) -> None:
    served.connection.transport.infer(
        model, {tensors.IMAGE: np.frombuffer(file, np.uint8)[None]}, 60
    )
