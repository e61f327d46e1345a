"""Measure useful results a second under overload. Usage: overload.py YOLOX_NANO PHOTO [FLAG]...

It offers five times the peak rate, through the SDK and through a stock client that never retries.
The flags go to `generate`.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from preproc_gen.checks.text_table import table
from preproc_gen.client import Client, ServerError
from preproc_gen.performance.bench.load_patterns import OVERLOAD_FACTOR, useful_throughput
from preproc_gen.performance.bench.measurement import timed_round
from preproc_gen.serving.server.local import LocalServer

SECONDS = 6
model_path, photo_path, *flags = sys.argv[1:]
photo = Path(photo_path).read_bytes()
image = triton.InferInput("image", [1, len(photo)], "UINT8")
image.set_data_from_numpy(np.frombuffer(photo, np.uint8)[None])


def stock_sender(url: str, timeout: float) -> Callable[[], object]:
    """Return a function that sends the photo once, and does not tell the server its timeout."""
    client = triton.InferenceServerClient(url)

    def send() -> object:
        try:
            return client.infer("letterbox", [image], client_timeout=timeout)
        except InferenceServerException as error:
            raise ServerError(str(error)) from error

    return send


def sdk_sender(url: str, timeout: float) -> Callable[[], object]:
    """Return a function that sends the photo through the SDK, which retries until the timeout."""
    client = Client(url, timeout=timeout)
    return lambda: client.detect(photo)


def resident_megabytes(server: LocalServer) -> str:
    """Return the memory of the server and all of its workers."""
    processes = psutil.Process(server.process.pid).children(recursive=True)
    return f"{sum(process.memory_info().rss for process in processes) / 1e6:.0f}"


with tempfile.TemporaryDirectory() as scratch:
    repository = Path(scratch) / "models"
    generate = ["generate", "-o", repository, "--model", model_path, "--preset=yolox", *flags]
    subprocess.run([sys.executable, "-m", "preproc_gen", *generate], check=True, stdout=sys.stderr)
    with LocalServer(repository) as server:
        patient = stock_sender(server.url, 60)
        timed_round(lambda _: bool(patient()), 0, 4)
        peak = timed_round(lambda _: bool(patient()), 3, 8).images_per_second
        rows = [["none: the peak", f"{peak:.1f}", "1.00", resident_megabytes(server), ""]]
        for name, sender_for, timeout in [
            ("the SDK", sdk_sender, 2),
            ("the SDK", sdk_sender, 5),
            ("a stock client", stock_sender, 5),
        ]:
            send = sender_for(server.url, timeout)
            useful = useful_throughput(send, OVERLOAD_FACTOR * peak, timeout, SECONDS)
            start = time.monotonic()
            patient()
            recovery = time.monotonic() - start
            figures = [f"{useful:.1f}", f"{useful / peak:.2f}", resident_megabytes(server)]
            rows.append([f"{name}, which waits {timeout} s", *figures, f"{recovery:.2f}"])
print(table(["client", "results/s", "of the peak", "MB", "s for the next request"], rows))
