"""This module times rounds of work, and summarises them."""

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

# In a report, this contender is the generated pipeline. Every other one is a baseline.
GENERATED = "generated"
# These are glibc's numbers for the `mallopt` options that the variables in ALLOCATOR set.
_MALLOPT_OPTIONS = {"MALLOC_MMAP_MAX_": -4, "MALLOC_TRIM_THRESHOLD_": -1}

# Holds one row of a report's table, by its JSON keys.
Row = dict[str, Any]


@dataclass(frozen=True)
class Round:
    """Holds the throughput of one timed round, and the latency of each call in seconds."""

    images_per_second: float
    latencies: list[float]


# Runs one round. Its arguments are the files, the seconds, and the number of requests in flight.
RoundRunner = Callable[[Sequence[bytes], float, int], Round]


def timed_round(step: Callable[[int], int], seconds: float, callers: int = 1) -> Round:
    """Repeat `step` on `callers` threads for `seconds`, and at least once on each thread.

    `step` takes the number of the call, and returns how many images it handled. With three callers,
    the first thread gets the numbers 0, 3, 6 and so on, and the second gets 1, 4, 7.
    """

    def loop(caller: int) -> tuple[int, list[float]]:
        image_count, latencies = 0, list[float]()
        while not latencies or time.perf_counter() < start + seconds:
            call_start = time.perf_counter()
            image_count += step(caller + callers * len(latencies))
            latencies.append(time.perf_counter() - call_start)
        return image_count, latencies

    with ThreadPoolExecutor(callers) as pool:
        start = time.perf_counter()
        results = [loop(0)] if callers == 1 else list(pool.map(loop, range(callers)))
        elapsed = time.perf_counter() - start
    total_images = sum(image_count for image_count, _ in results)
    return Round(total_images / elapsed, [value for _, values in results for value in values])


def closed_loop(send: Callable[[bytes], object]) -> RoundRunner:
    """Return a runner in which each caller sends its next file as soon as it has a result."""

    def run_round(files: Sequence[bytes], seconds: float, callers: int) -> Round:
        def step(number: int) -> int:
            send(files[number % len(files)])
            return 1

        return timed_round(step, seconds, callers)

    return run_round


@dataclass(frozen=True)
class Schedule:
    """Holds what a benchmark measures, and for how long."""

    workloads: Sequence[Workload]
    cores: Sequence[int]
    concurrencies: Sequence[int]
    batch_size: int
    rounds: int
    seconds: float
    bursts: int = 0


@dataclass
class Measurement:
    """Holds the rounds of one contender on one workload. Its field names are JSON keys."""

    # This is "in process" or "server".
    where: str
    # In process, this counts cores. Through a server, it counts requests in flight.
    parallelism: int
    workload: str
    contender: str
    error_levels: float | None = None
    bytes_sent: int | None = None
    peak_megabytes: int | None = None
    rounds: list[Round] = field(default_factory=list)

    @property
    def group(self) -> tuple[str, int, str]:
        """Return the key that is equal for the measurements that are compared with one another."""
        return self.where, self.parallelism, self.workload

    def as_json(self, generated: "Measurement") -> Row:
        """Return this row of the report, with the speed-up of `generated` over this contender."""
        rates = [round_.images_per_second for round_ in self.rounds]
        latencies_ms = [1000 * value for round_ in self.rounds for value in round_.latencies]
        # Comparing round by round cancels out the periods in which the whole machine is slow.
        speedups = [
            generated_round.images_per_second / rate
            for generated_round, rate in zip(generated.rounds, rates, strict=True)
        ]
        return {key: value for key, value in vars(self).items() if key != "rounds"} | {
            "images_per_second": round(statistics.median(rates), 1),
            "spread": round((max(rates) - min(rates)) / statistics.median(rates), 3),
            "p50_ms": round(float(np.percentile(latencies_ms, 50)), 1),
            "p99_ms": round(float(np.percentile(latencies_ms, 99)), 1),
            "generated_speedup": round(statistics.median(speedups), 2),
        }


def interleave(
    runs: Sequence[Callable[[], Round]], measurements: Sequence[Measurement], rounds: int
) -> None:
    """Call each run once a round, in a rotating order, and add the result to its measurement."""
    order = list(range(len(runs)))
    for number in range(rounds):
        shift = number % len(order)
        for index in order[shift:] + order[:shift]:
            measurements[index].rounds.append(runs[index]())


def reset_peak_memory(pid: int) -> None:
    """Make the kernel forget a process's peak of resident memory."""
    # 5 is the kernel's code for resetting that peak.
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_megabytes(pid: int) -> int:
    """Return a process's peak of resident memory, which psutil does not report on Linux."""
    status = Path(f"/proc/{pid}/status").read_text()
    kibibytes = int(status.partition("VmHWM:")[2].split()[0])
    return kibibytes * 1024 // 1_000_000


def keep_freed_memory() -> None:
    """Give this process the servers' allocator settings, so that a baseline here has them too."""
    libc = ctypes.CDLL(None)
    for variable, option in _MALLOPT_OPTIONS.items():
        if variable not in os.environ and hasattr(libc, "mallopt"):
            libc.mallopt(option, int(ALLOCATOR[variable]))
