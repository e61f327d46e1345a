"""Time some commands and refusals, as the median of five runs. Usage: commands.py"""

import io
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from preproc_gen.client.connection import Connection, RequestFailed
from preproc_gen.serving.server.local import LocalServer

PROGRAM = Path(sys.executable).with_name("preproc-gen")


def run(*arguments: str | Path) -> None:
    """Run preproc-gen with these arguments."""
    subprocess.run([PROGRAM, *arguments], check=True, stdout=subprocess.DEVNULL)


def report(name: str, action: Callable[[], float | None]) -> None:
    """Print how long `action` takes. It may return the time at which to stop the clock."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        times.append((action() or time.perf_counter()) - start)
    print(f"{name}: {statistics.median(times):.2f} s", flush=True)


def serve_until_ready(models: Path) -> float:
    """Start and stop a server, and return the time at which it was ready."""
    ports = [f"--{name}-port=0" for name in ("http", "grpc", "metrics")]
    with subprocess.Popen([PROGRAM, "serve", models, *ports], stdout=subprocess.PIPE) as process:
        assert process.stdout and b"ready" in process.stdout.readline()
        ready = time.perf_counter()
        process.terminate()
        process.communicate()
    return ready


def refuse(connection: Connection, file: bytes) -> None:
    """Send a file that the server must refuse."""
    with suppress(RequestFailed):
        connection.infer("letterbox", {"image": np.frombuffer(file, np.uint8)[None]})
        raise AssertionError("the file was accepted")


with tempfile.TemporaryDirectory() as scratch:
    models = Path(scratch) / "models"
    report("--help", lambda: run("--help"))
    report("generate", lambda: run("generate", "-o", models))
    report("serve, until ready", lambda: serve_until_ready(models))
    with LocalServer(models) as server:
        report("audit", lambda: run("audit", "--url", server.url, "--model=letterbox"))
        huge, connection = io.BytesIO(), Connection(server.url)
        Image.new("1", (20_000, 20_000)).save(huge, "PNG")
        heavy = huge.getvalue().ljust(129_000_000, b"\1")
        report("refusing 400 megapixels", lambda: refuse(connection, huge.getvalue()))
        report("refusing 129 MB, sent over gRPC", lambda: refuse(connection, heavy))
