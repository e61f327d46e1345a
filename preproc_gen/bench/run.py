"""A whole benchmark."""

import os
import platform
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2

from preproc_gen.bench import served
from preproc_gen.bench.in_process import measure_in_process
from preproc_gen.bench.measurement import Measurement
from preproc_gen.bench.report import Report
from preproc_gen.bench.rivals import write_rivals
from preproc_gen.bench.workloads import Workload
from preproc_gen.client import Client
from preproc_gen.client.connection import Connection
from preproc_gen.errors import InputError, SetupError
from preproc_gen.graph.runner import gpu_available
from preproc_gen.repository.writing import write_pipeline
from preproc_gen.server.installation import Installation
from preproc_gen.server.local import LocalServer
from preproc_gen.spec.loading import stored_spec
from preproc_gen.spec.model import Spec


@dataclass(frozen=True)
class Plan:
    workloads: Sequence[Workload]
    cores: Sequence[int]
    concurrencies: Sequence[int]
    batch_size: int
    rounds: int
    seconds: float


def _setting(plan: Plan) -> dict[str, Any]:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return {
        "processor": f"{named[1] if named else platform.machine()}, {cores} cores",
        "method": f"median of {plan.rounds} interleaved rounds of {plan.seconds:g} s",
    }


def bench_here(spec: Spec, plan: Plan, with_server: bool, say: Callable[[str], None]) -> Report:
    if max(plan.cores) > len(os.sched_getaffinity(0)):
        raise InputError(
            f"--cores {max(plan.cores)}: only {len(os.sched_getaffinity(0))} are here."
        )
    if spec.serving.device == "gpu" and not gpu_available():
        raise SetupError("--device gpu needs an NVIDIA GPU and its driver. Use --device cpu.")
    setting = _setting(plan) | {
        "device": spec.serving.device,
        "in process": f"DALI {version('nvidia-dali-cuda120')}, OpenCV {cv2.__version__}, "
        f"batches of {plan.batch_size}",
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
        spec, plan.workloads, plan.cores, plan.batch_size, plan.rounds, plan.seconds
    )
    if with_server and "server" not in setting:
        say("Measuring through a local Triton...")
        with tempfile.TemporaryDirectory() as scratch:
            repository = Path(scratch) / "models"
            write_pipeline(spec, repository)
            write_rivals(spec, repository)
            with LocalServer(repository) as server:
                results += _through(server.url, spec.name, {}, plan, setting, server.process.pid)
    return Report(setting, results)


def bench_url(url: str, name: str, options: Mapping[str, Any], plan: Plan) -> Report:
    setting = _setting(plan)
    return Report(setting, _through(url, name, options, plan, setting, None))


def _through(
    url: str,
    name: str,
    options: Mapping[str, Any],
    plan: Plan,
    setting: dict[str, Any],
    pid: int | None,
) -> list[Measurement]:
    with Client(url, name, **options) as client, closing(Connection(url, **options)) as connection:
        spec = stored_spec(client.spec, f"'{name}' at {url}")
        backend, dali_version = connection.backend()
        setting["device"] = spec.serving.device
        setting["server"] = (
            f"Triton {connection.server.version}, {backend}, DALI {dali_version or 'not reported'}"
        )
        rivals = served.contenders(client, connection, spec)
        if served.PYTHON_OPENCV not in rivals:
            setting["rivals"] = "not on this server; add them with `bench --write-rivals DIR`"
        return served.measure_served(
            spec, rivals, plan.workloads, plan.concurrencies, plan.rounds, plan.seconds, pid
        )
