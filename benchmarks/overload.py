"""Useful answers a second under a steady overload. Usage: overload.py YOLOX_NANO PHOTO [FLAG]..."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import tritonclient.grpc as triton

from preproc_gen.checks.text_table import table
from preproc_gen.performance.bench.measurement import timed_round
from preproc_gen.protocol.transport import queue_microseconds
from preproc_gen.serving.server.local import LocalServer

SECONDS = 15
file = np.fromfile(sys.argv[2], np.uint8)[None]
inputs = [triton.InferInput("image", file.shape, "UINT8").set_data_from_numpy(file)]


def offered(client: triton.InferenceServerClient, rate: float, deadline: float, **options) -> float:
    """Requests come on time whatever becomes of the earlier ones. A late answer is no answer."""
    answered, start = [], time.monotonic()

    def note(result: object, error: object) -> None:
        if not error:
            answered.append(time.monotonic() - start)

    for number in range(round(rate * SECONDS)):
        time.sleep(max(start + number / rate - time.monotonic(), 0))
        client.async_infer("letterbox", inputs, note, client_timeout=deadline, **options)
    # Once the queues have filled.
    return sum(5 <= each < SECONDS for each in answered) / (SECONDS - 5)


def megabytes(server: LocalServer) -> float:
    family = psutil.Process(server.process.pid).children(recursive=True)
    return sum(each.memory_info().rss for each in family) / 1e6


with tempfile.TemporaryDirectory() as scratch:
    models = Path(scratch) / "models"
    generate = ["generate", "-o", models, "--model", sys.argv[1], "--preset=yolox", *sys.argv[3:]]
    subprocess.run([sys.executable, "-m", "preproc_gen", *generate], check=True, stdout=sys.stderr)
    with LocalServer(models) as server:
        client = triton.InferenceServerClient(server.url)
        peak = max(
            timed_round(
                lambda _: bool(client.infer("letterbox", inputs)), 5, callers
            ).images_per_second
            for callers in (4, 16)
        )
        rows = [["none: the peak", f"{peak:.1f}", "1.00", f"{megabytes(server):.0f}", ""]]
        clients = {
            "a stock client that waits 10 s": (10, {}),
            "a stock client that waits 2 s": (2, {}),
            "2 s, and says so as the SDK does": (2, {"timeout": queue_microseconds(2)}),
        }
        for name, (deadline, options) in clients.items():
            before = time.process_time()
            useful = offered(client, 5 * peak, deadline, **options)
            taken = (time.process_time() - before) / SECONDS / psutil.cpu_count()
            rows.append(
                [
                    name,
                    f"{useful:.1f}",
                    f"{useful / peak:.2f}",
                    f"{megabytes(server):.0f}",
                    f"{taken:.0%}",
                ]
            )
            time.sleep(8)
        for _ in range(round(40 * peak)):
            client.async_infer("letterbox", inputs, lambda result, error: None, client_timeout=2)
        time.sleep(2)
        start = time.monotonic()
        client.infer("letterbox", inputs)
        recovery = time.monotonic() - start
print(
    table(
        ["at five times the peak", "answers/s", "of the peak", "MB", "cores that the client takes"],
        rows,
    )
)
print(f"After a flood of 40 s of work, the next answer took {recovery:.1f} s.")
