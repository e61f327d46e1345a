"""This module runs `preproc-gen serve` as a real process, and inspects its processes."""

import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import tritonclient.grpc
from tritonclient.utils import np_to_triton_dtype

from tests.support.commands import PROGRAM

FREE_PORTS = ["--http-port=0", "--grpc-port=0", "--metrics-port=0"]


@contextmanager
def serving(repository, *flags, before=(), **options):
    """Run `serve`, and yield its process once it is ready.

    The process gets three attributes: the gRPC `url`, the `banner` that it printed, and `family`,
    the processes below it. `before` is a command that starts `serve`, such as `nohup`.
    """
    command = [*before, PROGRAM, "serve", repository, *FREE_PORTS, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            process.banner = ""
            # The banner's last line suggests `audit`.
            while "audit" not in process.banner and (line := process.stdout.readline()):
                process.banner += line
            process.url = re.search(r"gRPC ([\d.:]+)", process.banner)[1]
            process.family = psutil.Process(process.pid).children(recursive=True)
            yield process
        finally:
            process.terminate()


def stock_infer(client, model, outputs=(), protocol=tritonclient.grpc, **inputs):
    """Send a request as a plain tritonclient program does. Bytes become a batch of one file."""
    request_inputs = []
    for name, value in inputs.items():
        array = np.frombuffer(value, np.uint8)[None] if isinstance(value, bytes) else value
        tensor = protocol.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
        tensor.set_data_from_numpy(array)
        request_inputs.append(tensor)
    requested_outputs = [protocol.InferRequestedOutput(name) for name in outputs]
    return client.infer(model, request_inputs, outputs=requested_outputs or None)


def is_alive(process):
    """Return whether a process exists and is not a zombie."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def worker_of(family, model):
    """Return the first of these processes that is a Python-backend worker of the model."""
    return next(process for process in family if f"/{model}/" in " ".join(process.cmdline()))


def shared_memory_of(processes):
    """Return the files in /dev/shm that these processes have mapped."""
    maps = "".join(Path(f"/proc/{process.pid}/maps").read_text() for process in processes)
    return {Path(word) for word in maps.split() if word.startswith("/dev/shm/")}
