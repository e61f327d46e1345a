"""This module measures a server under bursts and under overload, which a steady load hides."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from preproc_gen.performance.bench.measurement import Row
from preproc_gen.protocol.errors import ServerError

BURST_SIZE = 4
OVERLOAD_FACTOR = 5
# Triton's batcher sleeps for 500 ms when it misses a wake-up.
_STALL_SECONDS = 0.4
_PAUSE_BETWEEN_BURSTS_SECONDS = 0.005


def measure_bursts(send: Callable[[bytes], object], files: Sequence[bytes], count: int) -> Row:
    """Send `count` bursts to an idle server, and return how long a whole burst takes.

    A burst has stalled if it takes 400 ms longer than the fastest one.
    """
    burst = [files[index % len(files)] for index in range(BURST_SIZE)]
    durations = []
    with ThreadPoolExecutor(BURST_SIZE) as pool:
        # The first burst is a warm-up.
        for _ in range(count + 1):
            time.sleep(_PAUSE_BETWEEN_BURSTS_SECONDS)
            start = time.perf_counter()
            list(pool.map(send, burst))
            durations.append(time.perf_counter() - start)
    seconds = np.array(durations[1:])
    return {
        "bursts": count,
        "size": BURST_SIZE,
        "stalled": int((seconds > seconds.min() + _STALL_SECONDS).sum()),
        "p50_ms": round(1000 * float(np.percentile(seconds, 50)), 1),
        "p99_ms": round(1000 * float(np.percentile(seconds, 99)), 1),
    }


def useful_throughput(
    send: Callable[[], object], rate: float, timeout: float, seconds: float
) -> float:
    """Offer `rate` requests a second, and return how many a second get a result within `timeout`.

    Each request starts on time, whatever became of the earlier ones. The count covers `seconds`,
    and begins after `timeout`, when the queues have filled.
    """
    start = time.monotonic()
    # This and all of the other times below are seconds since `start`.
    end = timeout + seconds
    finish_times = []

    def request(due_time: float) -> None:
        try:
            send()
        except ServerError:
            return
        finish_time = time.monotonic() - start
        if finish_time - due_time <= timeout:
            finish_times.append(finish_time)

    # About rate * timeout requests are in flight at once. With twice the threads, none has to wait.
    with ThreadPoolExecutor(round(2 * rate * timeout) + 1) as pool:
        futures = []
        for due_time in np.arange(0, end, 1 / rate):
            time.sleep(max(start + due_time - time.monotonic(), 0))
            futures.append(pool.submit(request, due_time))
        for future in futures:
            future.result()
    return sum(timeout <= finish_time < end for finish_time in finish_times) / seconds
