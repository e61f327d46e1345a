"""Where a served request's processor time goes, in ms. Usage: served.py PHOTO"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from preproc_gen.bench.measurement import keep_freed_memory, timed_round
from preproc_gen.bench.rivals import OPENCV_MODEL, write_rivals
from preproc_gen.bench.workloads import workloads
from preproc_gen.client.connection import Connection
from preproc_gen.output.table import table
from preproc_gen.repository.writing import write_pipeline
from preproc_gen.resolve.loading import spec_from
from preproc_gen.server.local import LocalServer


def profile(server: LocalServer, link: Connection, model: str, file: bytes) -> list[str]:
    (triton,) = psutil.Process(server.process.pid).children()
    groups = [triton.children(), [triton], [psutil.Process()]]
    inputs = {"image": np.frombuffer(file, np.uint8)[None]}

    def used() -> np.ndarray:
        return np.array([sum(sum(each.cpu_times()[:2]) for each in group) for group in groups])

    def step(_: int) -> int:
        link.infer(model, inputs)
        return 1

    timed_round(step, 0.5, 4)
    before, done = used(), timed_round(step, 4, 4)
    shares = 1000 * (used() - before) / len(done.latencies)
    return [model, *(f"{each:.1f}" for each in (*shares, done.images_per_second))]


keep_freed_memory()
with tempfile.TemporaryDirectory() as scratch:
    spec, models = spec_from({"engine": "python"}), Path(scratch) / "models"
    write_pipeline(spec, models)
    write_rivals(spec, models)
    with LocalServer(models) as running, closing(Connection(running.url)) as connection:
        rows = [
            [workload.name, *profile(running, connection, name, workload.files[0])]
            for workload in workloads([], Path(sys.argv[1]))[::2]
            for name in ("letterbox", "letterbox_preprocess", OPENCV_MODEL)
        ]
print(table(["image", "model", "Python", "Triton", "client", "images/s"], rows))
