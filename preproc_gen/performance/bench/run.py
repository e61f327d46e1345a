"""A whole benchmark."""

import os
import platform
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import cv2

from preproc_gen.build.repository.writing import write_pipeline
from preproc_gen.client import Client
from preproc_gen.client.client import pipeline_of
from preproc_gen.client.core import ServedPipeline
from preproc_gen.performance.bench import served
from preproc_gen.performance.bench.in_process import measure_in_process
from preproc_gen.performance.bench.measurement import Measurement, Schedule
from preproc_gen.performance.bench.report import Benchmark
from preproc_gen.performance.bench.baselines import is_plain_letterbox, write_rivals
from preproc_gen.performance.bench.whole_model import measure_endpoint, measure_model
from preproc_gen.protocol.errors import InputError, SetupError
from preproc_gen.resolve.resolution import Resolved
from preproc_gen.serving.server.installation import Installation
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.spec.migrations import stored_spec
from preproc_gen.spec.model import Spec
from preproc_gen.spec.signatures import preprocess_outputs
from preproc_gen.spec.targets import installed_dali


def _setting(schedule: Schedule) -> dict[str, Any]:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return {
        "processor": f"{named[1] if named else platform.machine()}, {cores} cores",
        "method": f"median of {schedule.rounds} interleaved rounds of {schedule.seconds:g} s",
    }


def bench_here(
    spec: Spec, schedule: Schedule, with_server: bool, say: Callable[[str], None]
) -> Benchmark:
    if max(schedule.cores) > len(os.sched_getaffinity(0)):
        raise InputError(
            f"--cores {max(schedule.cores)}: only {len(os.sched_getaffinity(0))} are here."
        )
    if spec.serving.device == "gpu":
        from preproc_gen.build.engines.dali.runner import gpu_available

        if not gpu_available():
            raise SetupError("--device gpu needs an NVIDIA GPU and its driver. Use --device cpu.")
    setting = _setting(schedule) | {
        "device": spec.serving.device,
        "pipeline": _described(spec),
        "in process": f"DALI {installed_dali()}, OpenCV {cv2.__version__}, "
        f"batches of {schedule.batch_size}",
    }
    if with_server and spec.serving.device == "gpu":
        setting["server"] = "not measured: local serving is CPU only; use --url"
    elif with_server:
        try:
            Installation.find()
        except SetupError as problem:
            setting["server"] = f"not measured: {problem}"
    say("Measuring in process...")
    results = measure_in_process(
        spec,
        schedule.workloads,
        schedule.cores,
        schedule.batch_size,
        schedule.rounds,
        schedule.seconds,
    )
    host_work = []
    if spec.engine == "dali":
        from preproc_gen.performance.bench.host_work import measure_host_work

        host_work = measure_host_work(spec, schedule.rounds, schedule.seconds)
    if with_server and "server" not in setting:
        say("Measuring through a local Triton...")
        with tempfile.TemporaryDirectory() as scratch:
            repository = Path(scratch) / "models"
            write_pipeline(spec, repository)
            if is_plain_letterbox(spec):
                write_rivals(spec, repository)
            with LocalServer(repository) as server:
                results += _through(
                    server.url, spec.name, {}, schedule, setting, server.process.pid
                )
    return Benchmark(setting, results, host_work=host_work)


def _described(spec: Spec) -> str:
    pixels = preprocess_outputs(spec)[0]
    return (
        f"{spec.preset or 'letterbox'} to {pixels.dtype} {list(pixels.dims)}, engine {spec.engine}"
    )


def bench_model(resolved: Resolved, schedule: Schedule, is_free: bool) -> Benchmark:
    spec = resolved.spec
    results, steps = measure_model(resolved, schedule, is_free)
    ran = {
        "device": spec.serving.device,
        "pipeline": _described(spec),
        "server": "a local Triton, with stand-in backends",
    }
    return Benchmark(_setting(schedule) | ran, results, steps)


def bench_url(url: str, name: str, options: Mapping[str, Any], schedule: Schedule) -> Benchmark:
    setting = _setting(schedule)
    with closing(ServedPipeline(url, name, **options)) as endpoint:
        spec = stored_spec(endpoint.spec, f"'{name}' at {url}")
        if spec.model:
            setting |= {
                "device": spec.serving.device,
                "pipeline": f"all of '{name}', with {spec.model.path}",
                "server": f"Triton {endpoint.connection.server_version}",
            }
            return Benchmark(setting, *measure_endpoint(endpoint, {}, schedule))
    return Benchmark(setting, _through(url, name, options, schedule, setting, None))


def _through(
    url: str,
    name: str,
    options: Mapping[str, Any],
    schedule: Schedule,
    setting: dict[str, Any],
    pid: int | None,
) -> list[Measurement]:
    with Client(url, name, **options) as client:
        connection = pipeline_of(client).connection
        spec = stored_spec(client.spec, f"'{name}' at {url}")
        backend, dali_version = connection.backend()
        setting["device"] = spec.serving.device
        ran = (
            f"{backend}, DALI {dali_version or 'not reported'}"
            if spec.engine == "dali"
            else "the Python engine"
        )
        setting["server"] = f"Triton {connection.server_version}, {ran}"
        rivals = served.contenders(client, connection, spec)
        if served.PYTHON_OPENCV not in rivals and is_plain_letterbox(spec):
            setting["rivals"] = "not on this server; add them with `bench --write-rivals DIR`"
        return served.measure_served(
            spec,
            rivals,
            schedule.workloads,
            schedule.concurrencies,
            schedule.rounds,
            schedule.seconds,
            pid,
        )
