"""This module measures a whole pipeline with its network, beside the other ways to do its job."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from preproc_gen.build.graph.network_choices import choose_fusing
from preproc_gen.build.repository.writing import write_pipeline
from preproc_gen.client import Client
from preproc_gen.client.client import concurrency_of, pipeline_of, run_job
from preproc_gen.client.core import ServedPipeline, results_or_raise
from preproc_gen.performance.bench import baselines, measurement
from preproc_gen.performance.bench.load_patterns import measure_bursts
from preproc_gen.performance.bench.measurement import (
    GENERATED,
    Measurement,
    RoundRunner,
    Row,
    Schedule,
    closed_loop,
)
from preproc_gen.performance.bench.one_process import processes_on_each_core
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.resolution import Resolved
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.statistics import step_counters

ONE_PROCESS, NO_SERVER = "OpenCV and onnxruntime", "generated, no server"


@dataclass(frozen=True)
class EndpointResults:
    """Holds an endpoint's measurements, the time in each of its steps, and its bursts."""

    measurements: list[Measurement] = field(default_factory=list)
    steps: list[Row] = field(default_factory=list)
    bursts: list[Row] = field(default_factory=list)


def sdk_sender(served: ServedPipeline) -> Callable[[bytes], object]:
    """Return a function that sends one file through the SDK, and waits for its result."""
    job = served.result_tensors_job()
    return lambda file: results_or_raise(run_job(job, [file]))


def bare_sender(served: ServedPipeline, model: str) -> Callable[[bytes], object]:
    """Return a function that sends one file to any model, with none of the SDK's own work."""
    connection = served.connection
    return lambda file: connection.transport.infer(
        model, {tensors.IMAGE: np.frombuffer(file, np.uint8)[None]}, connection.timeout
    )


def measure_endpoint(
    served: ServedPipeline,
    send: Callable[[bytes], object],
    baseline_runners: Mapping[str, RoundRunner],
    schedule: Schedule,
) -> EndpointResults:
    """Measure the pipeline that `send` calls, in rounds that alternate with its baselines'."""
    runners = {GENERATED: closed_loop(send), **baseline_runners}
    results = EndpointResults()
    for workload, callers in product(schedule.workloads, schedule.concurrencies):
        for runner in runners.values():
            # This is a warm-up.
            runner(workload.files, schedule.seconds / 2, callers)
        runs = [
            partial(runner, workload.files, schedule.seconds, callers)
            for runner in runners.values()
        ]
        group = [Measurement("server", callers, workload.name, name) for name in runners]
        counters_before = step_counters(served.connection, served.ensemble)
        measurement.interleave(runs, group, schedule.rounds)
        results.measurements.extend(group)
        for step, counters in step_counters(served.connection, served.ensemble).items():
            row = {"workload": workload.name, "parallelism": callers, "step": step}
            results.steps.append(row | counters.since(counters_before[step]).as_json())
    if schedule.bursts:
        workload = schedule.workloads[0]
        row = measure_bursts(send, workload.files, schedule.bursts)
        results.bursts.append({"workload": workload.name, **row})
    return results


def as_generated(resolved: Resolved) -> Resolved:
    """Return the pipeline as `generate` would write it, fused wherever that is faster."""
    if not resolved.network or resolved.network.session is None:
        raise InputError(
            "--model needs an ONNX file, because a TensorRT plan runs only in Triton's container. "
            "To measure a plan, serve it there and give --url."
        )
    return replace(resolved, spec=choose_fusing(resolved.spec, resolved.network)[0])


@contextmanager
def temporary_repository(*pipelines: Resolved) -> Iterator[Path]:
    """Write these pipelines into a repository that is deleted afterwards."""
    with tempfile.TemporaryDirectory() as scratch:
        repository = Path(scratch) / "models"
        for pipeline in pipelines:
            write_pipeline(pipeline.spec, repository, pipeline.network)
        yield repository


@contextmanager
def _serving(repository: Path, name: str) -> Iterator[ServedPipeline]:
    with LocalServer(repository) as server, closing(ServedPipeline(server.url, name)) as served:
        yield served


def measure_free_network(resolved: Resolved, schedule: Schedule) -> EndpointResults:
    """Measure a pipeline whose network is nearly free, against hand-written ensembles."""
    spec, network = resolved.spec, resolved.network
    assert network
    with temporary_repository(resolved) as repository:
        model_names = baselines.write_ensembles_by_hand(spec, network.path, repository)
        with _serving(repository, spec.name) as served:
            # Every ensemble is called without the SDK, so that only the ensembles differ.
            runners = {
                label: closed_loop(bare_sender(served, model))
                for label, model in model_names.items()
            }
            return measure_endpoint(served, bare_sender(served, spec.name), runners, schedule)


def measure_model(resolved: Resolved, schedule: Schedule) -> EndpointResults:
    """Measure a user's model through Triton, against two ways to run it with no server."""
    spec, network = resolved.spec, resolved.network
    assert network
    with ExitStack() as stack:
        repository = stack.enter_context(temporary_repository(resolved))
        served = stack.enter_context(_serving(repository, spec.name))
        client = stack.enter_context(Client.local(repository, spec.name))
        run_locally = closed_loop(sdk_sender(pipeline_of(client)))
        runners: dict[str, RoundRunner] = {
            NO_SERVER: lambda files, seconds, _: run_locally(files, seconds, concurrency_of(client))
        }
        if not spec.is_staged:
            runners[ONE_PROCESS] = stack.enter_context(processes_on_each_core(spec, network.path))
        return measure_endpoint(served, sdk_sender(served), runners, schedule)
