"""Timed rounds, and their statistics."""

import ctypes
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.build.repository.container import ALLOCATOR
from preproc_gen.performance.bench.workloads import Workload

GENERATED = "generated"


@dataclass(frozen=True)
class Round:
    images_per_second: float
    latencies: list[float]


# One round on these files, for so many seconds, with so many requests in flight.
Way = Callable[[Sequence[bytes], float, int], Round]


def timed_round(step: Callable[[int], int], seconds: float, callers: int = 1) -> Round:
    """Each caller repeats `step`, which takes a running number and returns its count of images."""

    def loop(caller: int) -> tuple[int, list[float]]:
        images, latencies = 0, list[float]()
        while not latencies or time.perf_counter() < start + seconds:
            before = time.perf_counter()
            images += step(caller + callers * len(latencies))
            latencies.append(time.perf_counter() - before)
        return images, latencies

    with ThreadPoolExecutor(callers) as pool:
        start = time.perf_counter()
        counts, latencies = zip(
            *(map(loop, [0]) if callers == 1 else pool.map(loop, range(callers))), strict=True
        )
        return Round(
            sum(counts) / (time.perf_counter() - start), [x for part in latencies for x in part]
        )


def by_callers(send: Callable[[bytes], object]) -> Way:
    """Each caller sends one file after another."""

    def way(files: Sequence[bytes], seconds: float, callers: int) -> Round:
        def step(number: int) -> int:
            send(files[number % len(files)])
            return 1

        return timed_round(step, seconds, callers)

    return way


@dataclass(frozen=True)
class Schedule:
    workloads: Sequence[Workload]
    cores: Sequence[int]
    concurrencies: Sequence[int]
    batch_size: int
    rounds: int
    seconds: float


@dataclass
class Measurement:
    where: str
    # Cores in process; requests in flight through a server.
    parallelism: int
    workload: str
    contender: str
    error_levels: float | None = None
    bytes_sent: int | None = None
    peak_megabytes: int | None = None
    rounds: list[Round] = field(default_factory=list)

    @property
    def group(self) -> tuple[str, int, str]:
        return self.where, self.parallelism, self.workload

    def as_json(self, generated: "Measurement") -> dict[str, Any]:
        rates = [each.images_per_second for each in self.rounds]
        latencies = [1000 * value for each in self.rounds for value in each.latencies]
        # Round by round, so that a machine's slow spells cancel.
        ratios = [
            ours.images_per_second / rate
            for ours, rate in zip(generated.rounds, rates, strict=True)
        ]
        return {key: value for key, value in vars(self).items() if key != "rounds"} | {
            "images_per_second": round(statistics.median(rates), 1),
            "spread": round((max(rates) - min(rates)) / statistics.median(rates), 3),
            "p50_ms": round(float(np.percentile(latencies, 50)), 1),
            "p99_ms": round(float(np.percentile(latencies, 99)), 1),
            "generated_speedup": round(statistics.median(ratios), 2),
        }


def interleave(
    runs: Sequence[Callable[[], Round]], into: Sequence[Measurement], rounds: int
) -> None:
    """Give each a turn in every round, in an order that rotates."""
    order = list(range(len(runs)))
    for number in range(rounds):
        shift = number % len(order)
        for index in order[shift:] + order[:shift]:
            into[index].rounds.append(runs[index]())


def reset_peak_memory(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_megabytes(pid: int) -> int:
    """Of resident memory, which psutil does not give on Linux."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 // 1_000_000


def keep_freed_memory() -> None:
    """The servers' allocator settings, for the rivals that run in this process."""
    library = ctypes.CDLL(None)
    for option, name in ((-4, "MALLOC_MMAP_MAX_"), (-1, "MALLOC_TRIM_THRESHOLD_")):
        if name not in os.environ and hasattr(library, "mallopt"):
            library.mallopt(option, int(ALLOCATOR[name]))
