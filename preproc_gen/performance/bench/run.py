"""This module runs a whole benchmark: here, on a model, or against a running server."""

import os
import platform
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2

from preproc_gen.build.repository.writing import write_pipeline
from preproc_gen.client import Client
from preproc_gen.client.client import pipeline_of
from preproc_gen.performance.bench import served, whole_model
from preproc_gen.performance.bench.baselines import is_plain_letterbox, write_baselines
from preproc_gen.performance.bench.in_process import measure_in_process
from preproc_gen.performance.bench.load_patterns import measure_bursts
from preproc_gen.performance.bench.measurement import GENERATED, Row, Schedule
from preproc_gen.performance.bench.report import Benchmark
from preproc_gen.performance.bench.summary import measure_summary
from preproc_gen.performance.bench.whole_model import EndpointResults
from preproc_gen.protocol.errors import InputError, SetupError
from preproc_gen.resolve.resolution import Resolved
from preproc_gen.serving.server.installation import Installation
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.spec.migrations import stored_spec
from preproc_gen.spec.model import Spec
from preproc_gen.spec.signatures import preprocess_outputs
from preproc_gen.spec.targets import installed_dali

_STAND_IN_SERVER = "a local Triton, with stand-in backends"


def _machine_and_method(schedule: Schedule) -> Row:
    """Return the lines at the top of a report, which name the processor and the method."""
    model_name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model_name[1] if model_name else platform.machine()
    return {
        "processor": f"{processor}, {len(os.sched_getaffinity(0))} cores",
        "method": f"median of {schedule.rounds} interleaved rounds of {schedule.seconds:g} s",
    }


def _describe(spec: Spec) -> str:
    pixels = preprocess_outputs(spec)[0]
    text = f"{spec.preset or 'letterbox'} to {pixels.dtype} {list(pixels.dims)}"
    fused = ", fused" if spec.model and spec.model.fuse else ""
    return f"{text}, engine {spec.engine}{fused}"


def _check_machine(spec: Spec, schedule: Schedule) -> None:
    available_cores = len(os.sched_getaffinity(0))
    if max(schedule.cores) > available_cores:
        raise InputError(
            f"--cores asks for {max(schedule.cores)}, but this process may use only "
            f"{available_cores}. Give a smaller number."
        )
    if spec.serving.device == "gpu":
        from preproc_gen.build.engines.dali.runner import gpu_available

        if not gpu_available():
            raise SetupError("--device gpu needs an NVIDIA GPU and its driver. Use --device cpu.")


def _why_no_local_server(spec: Spec) -> str | None:
    if spec.serving.device == "gpu":
        return "local serving is CPU only; use --url"
    try:
        Installation.find()
    except SetupError as error:
        return str(error)
    return None


def bench_here(
    spec: Spec,
    schedule: Schedule,
    with_server: bool,
    with_summary: bool,
    show_progress: Callable[[str], None],
) -> Benchmark:
    """Measure a spec's preprocessing in process, and then through a local Triton."""
    _check_machine(spec, schedule)
    setting = _machine_and_method(schedule) | {
        "device": spec.serving.device,
        "pipeline": _describe(spec),
        "in process": f"DALI {installed_dali()}, OpenCV {cv2.__version__}, "
        f"batches of {schedule.batch_size}",
    }
    if with_server and (reason := _why_no_local_server(spec)):
        setting["server"] = f"not measured: {reason}"
        with_server = False
    show_progress("Measuring in process...")
    measurements = measure_in_process(
        spec,
        schedule.workloads,
        schedule.cores,
        schedule.batch_size,
        schedule.rounds,
        schedule.seconds,
    )
    report = Benchmark(setting, measurements, host_work=_host_work(spec, schedule))
    if not with_server:
        return report

    show_progress("Measuring through a local Triton...")
    with tempfile.TemporaryDirectory() as scratch:
        repository = Path(scratch) / "models"
        write_pipeline(spec, repository)
        if is_plain_letterbox(spec):
            write_baselines(spec, repository)
        with LocalServer(repository) as server, Client(server.url, spec.name) as client:
            results = _measure_preprocessing(client, schedule, setting, server.process.pid)
    report = replace(
        report, measurements=measurements + results.measurements, bursts=results.bursts
    )
    return _with_summary(report, spec, schedule, show_progress) if with_summary else report


def _host_work(spec: Spec, schedule: Schedule) -> list[Row]:
    if spec.engine != "dali":
        return []
    from preproc_gen.performance.bench.host_work import measure_host_work

    return measure_host_work(spec, schedule.rounds, schedule.seconds)


def bench_summary(
    spec: Spec, schedule: Schedule, show_progress: Callable[[str], None]
) -> Benchmark:
    """Measure only the headline figures of the spec's engine."""
    # This raises an error at once if there is no local Triton.
    Installation.find()
    setting = _machine_and_method(schedule) | {
        "device": "cpu",
        "pipeline": f"the defaults, engine {spec.engine}",
        "server": _STAND_IN_SERVER,
    }
    return _with_summary(Benchmark(setting, []), spec, schedule, show_progress)


def _with_summary(
    report: Benchmark, spec: Spec, schedule: Schedule, show_progress: Callable[[str], None]
) -> Benchmark:
    summary = measure_summary(spec.engine, schedule, show_progress)
    return replace(
        report,
        summary=summary.speedups,
        bursts=[*report.bursts, *summary.bursts],
        overload=summary.overload,
    )


def bench_model(resolved: Resolved, schedule: Schedule, is_free: bool) -> Benchmark:
    """Measure a whole endpoint on a local Triton."""
    measure = whole_model.measure_free_network if is_free else whole_model.measure_model
    results = measure(resolved, schedule)
    setting = _machine_and_method(schedule) | {
        "device": resolved.spec.serving.device,
        "pipeline": _describe(resolved.spec),
        "server": _STAND_IN_SERVER,
    }
    return Benchmark(setting, results.measurements, results.steps, bursts=results.bursts)


def bench_url(
    url: str, name: str | None, options: Mapping[str, Any], schedule: Schedule
) -> Benchmark:
    """Measure a pipeline on a running server."""
    setting = _machine_and_method(schedule)
    with Client(url, name, **options) as client:
        endpoint = pipeline_of(client)
        spec = stored_spec(endpoint.spec, f"'{endpoint.name}' at {url}")
        if spec.model:
            setting |= {
                "device": spec.serving.device,
                "pipeline": f"all of '{endpoint.name}', with {spec.model.path}",
                "server": f"Triton {endpoint.connection.server_version}",
            }
            send = whole_model.sdk_sender(endpoint)
            results = whole_model.measure_endpoint(endpoint, send, {}, schedule)
        else:
            results = _measure_preprocessing(client, schedule, setting, None)
    return Benchmark(setting, results.measurements, results.steps, bursts=results.bursts)


def _measure_preprocessing(
    client: Client, schedule: Schedule, setting: Row, supervisor_pid: int | None
) -> EndpointResults:
    """Measure a served pipeline that has no network, and add what ran it to `setting`."""
    connection = pipeline_of(client).connection
    spec = stored_spec(client.spec, f"the pipeline at {connection.url}")
    backend, dali_version = connection.backend()
    engine = "the Python engine"
    if spec.engine == "dali":
        engine = f"{backend}, DALI {dali_version or 'not reported'}"
    setting["device"] = spec.serving.device
    setting["server"] = f"Triton {connection.server_version}, {engine}"
    contenders = served.contenders(client, connection, spec)
    if served.PYTHON_OPENCV not in contenders and is_plain_letterbox(spec):
        setting["rivals"] = "not on this server; add them with `bench --write-rivals DIR`"
    results = EndpointResults(served.measure_served(spec, contenders, schedule, supervisor_pid))
    if schedule.bursts:
        workload = schedule.workloads[0]
        row = measure_bursts(contenders[GENERATED].pixels_of, workload.files, schedule.bursts)
        results.bursts.append({"workload": workload.name, **row})
    return results
