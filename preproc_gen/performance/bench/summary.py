"""This module measures the headline figures: what one engine achieves with no other flag."""

import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from preproc_gen.client.core import ServedPipeline
from preproc_gen.performance.bench import load_patterns, whole_model
from preproc_gen.performance.bench.free_networks import FREE_NETWORKS, save_free_network
from preproc_gen.performance.bench.in_process import measure_in_process
from preproc_gen.performance.bench.measurement import (
    GENERATED,
    Measurement,
    Row,
    Schedule,
    closed_loop,
)
from preproc_gen.resolve.loading import spec_from, user_layer
from preproc_gen.resolve.resolution import Resolved
from preproc_gen.resolve.settings import Layer
from preproc_gen.resolve.stages import resolve_pipeline
from preproc_gen.serving.server.local import LocalServer

_IN_FLIGHT = 4
# A product of two such matrices takes about as long as a small real detector on one core.
_SLOW_MATRIX_SIDE = 1400
_OVERLOAD_TIMEOUT_SECONDS = 2


@dataclass(frozen=True)
class Summary:
    """Holds the speed-up over each baseline, and the results under bursts and overload."""

    speedups: list[Row] = field(default_factory=list)
    bursts: list[Row] = field(default_factory=list)
    overload: list[Row] = field(default_factory=list)


def free_pipeline(
    kind: str, folder: Path, layers: Sequence[Layer], matrix_side: int = 0
) -> Resolved:
    """Return a letterbox pipeline around a free network, which this saves in `folder`."""
    settings = {
        "model.path": str(save_free_network(kind, folder / f"{kind}.onnx", matrix_side)),
        "model.decoder": FREE_NETWORKS[kind].decoder,
        # The network was never trained, so the preprocessing has to be stated.
        "pad.sides": "two-sided",
    }
    return whole_model.as_generated(resolve_pipeline([user_layer(settings, "--free"), *layers]))


def _speedup_rows(job: str, measurements: Sequence[Measurement]) -> list[Row]:
    """Return one row for each baseline, with geometric means over the workloads."""
    generated = {result.group: result for result in measurements if result.contender == GENERATED}
    by_contender: dict[str, list[Row]] = {}
    for result in measurements:
        row = result.as_json(generated[result.group])
        by_contender.setdefault(result.contender, []).append(row)

    def mean(contender: str, key: str) -> float:
        return round(statistics.geometric_mean(row[key] for row in by_contender[contender]), 2)

    return [
        {
            "job": job,
            "baseline": contender,
            "images_per_second": mean(GENERATED, "images_per_second"),
            "baseline_images_per_second": mean(contender, "images_per_second"),
            "speedups": {row["workload"]: row["generated_speedup"] for row in rows},
            "generated_speedup": mean(contender, "generated_speedup"),
        }
        for contender, rows in by_contender.items()
        if contender != GENERATED
    ]


def measure_summary(
    engine: str, schedule: Schedule, show_progress: Callable[[str], None]
) -> Summary:
    """Measure each free network, the imagenet preset, bursts and overload, on this engine."""
    # The fourth size, a phone photo, is left out, because its time is nearly all decoding.
    workloads = schedule.workloads[:3]
    endpoint_schedule = replace(schedule, workloads=workloads, concurrencies=[_IN_FLIGHT], bursts=0)
    summary = Summary()
    with tempfile.TemporaryDirectory() as scratch:

        def pipeline(kind: str, settings: Mapping[str, object], matrix_side: int = 0) -> Resolved:
            layer = user_layer({"engine": engine, **settings}, "bench")
            return free_pipeline(kind, Path(scratch), [layer], matrix_side)

        for kind in FREE_NETWORKS:
            show_progress(f"Measuring a nearly free {kind}...")
            results = whole_model.measure_free_network(pipeline(kind, {}), endpoint_schedule)
            summary.speedups.extend(_speedup_rows(kind, results.measurements))

        show_progress("Measuring the imagenet preset on one core...")
        imagenet = spec_from({"preset": "imagenet", "engine": engine})
        in_process = measure_in_process(
            imagenet,
            workloads,
            core_counts=[1],
            batch_size=1,
            rounds=schedule.rounds,
            seconds=schedule.seconds,
        )
        summary.speedups.extend(_speedup_rows("imagenet, 1 core", in_process))

        show_progress("Measuring bursts and overload...")
        one_instance = pipeline("detector", {"name": "bursts", "serving.instances": 1})
        slow = pipeline("classifier", {"name": "overload"}, _SLOW_MATRIX_SIDE)
        with (
            whole_model.temporary_repository(one_instance, slow) as repository,
            LocalServer(repository) as server,
        ):
            if schedule.bursts:
                summary.bursts.append(_measure_bursts(server.url, schedule))
            summary.overload.append(_measure_overload(server.url, schedule))
    return summary


def _measure_bursts(url: str, schedule: Schedule) -> Row:
    workload = schedule.workloads[0]
    with closing(ServedPipeline(url, "bursts")) as served:
        send = whole_model.sdk_sender(served)
        row = load_patterns.measure_bursts(send, workload.files, schedule.bursts)
    return {"workload": f"{workload.name}, detector, 1 instance as on a GPU", **row}


def _measure_overload(url: str, schedule: Schedule) -> Row:
    """Find the peak throughput, then offer several times as much, and count the useful results."""
    files, timeout = schedule.workloads[0].files, _OVERLOAD_TIMEOUT_SECONDS
    seconds = max(2 * schedule.rounds * schedule.seconds, 1)
    with closing(ServedPipeline(url, "overload")) as served:
        run_round = closed_loop(whole_model.sdk_sender(served))
        callers = 2 * max(schedule.cores)
        # A round of no length sends one request from each caller, as a warm-up.
        run_round(files, 0, callers)
        peak = run_round(files, seconds / 2, callers).images_per_second
    with closing(ServedPipeline(url, "overload", timeout=timeout)) as served:
        send = whole_model.sdk_sender(served)
        rate = load_patterns.OVERLOAD_FACTOR * peak
        useful = load_patterns.useful_throughput(lambda: send(files[0]), rate, timeout, seconds)
    return {
        "peak_per_second": round(peak, 1),
        "offered_per_second": round(rate, 1),
        "timeout_seconds": timeout,
        "useful_per_second": round(useful, 1),
        "share_of_peak": round(useful / peak, 2),
    }
