"""`preproc-gen serve` as a real process."""

import re
import subprocess
from contextlib import contextmanager

import numpy as np
import psutil
import tritonclient.grpc
from tritonclient.utils import np_to_triton_dtype

from tests.support.commands import PROGRAM

FREE_PORTS = ["--http-port=0", "--grpc-port=0", "--metrics-port=0"]


@contextmanager
def serving(repository, *flags, before=(), **options):
    """Yields the process, with `url`, `banner` and `family` (the processes below it) set."""
    command = [*before, PROGRAM, "serve", repository, *FREE_PORTS, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            process.banner = ""
            while "audit" not in process.banner and (line := process.stdout.readline()):
                process.banner += line
            process.url = re.search(r"gRPC ([\d.:]+)", process.banner)[1]
            process.family = psutil.Process(process.pid).children(recursive=True)
            yield process
        finally:
            process.terminate()


def stock_infer(client, model, outputs=(), protocol=tritonclient.grpc, **inputs):
    """A request as a plain tritonclient program makes it. Bytes become a batch of one file."""
    sent = []
    for name, value in inputs.items():
        value = np.frombuffer(value, np.uint8)[None] if isinstance(value, bytes) else value
        sent.append(protocol.InferInput(name, value.shape, np_to_triton_dtype(value.dtype)))
        sent[-1].set_data_from_numpy(value)
    wanted = [protocol.InferRequestedOutput(name) for name in outputs]
    return client.infer(model, sent, outputs=wanted or None)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def worker_of(family, model):
    return next(each for each in family if f"/{model}/" in " ".join(each.cmdline()))
