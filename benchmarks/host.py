"""The host's work for each preset and border, and a served guard's. Usage: host.py"""

import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from preproc_gen.build.repository.writing import write_pipeline
from preproc_gen.checks.text_table import table
from preproc_gen.checks.verify.cases import long_run
from preproc_gen.client.connection import Connection
from preproc_gen.performance.bench.host_work import FILE_BYTES, measure_host_work
from preproc_gen.performance.bench.measurement import timed_round
from preproc_gen.resolve.loading import spec_from
from preproc_gen.resolve.presets import preset_names
from preproc_gen.serving.server.local import LocalServer

VARIANTS = {name: {"preset": name} for name in preset_names()} | {
    border: {"pad": {"border": border}}
    for border in ("reflect", "symmetric", "replicate", "circular")
}


def graph_row(name: str, settings: dict) -> list[str]:
    rows = measure_host_work(spec_from(settings | {"serving": {"device": "gpu"}}), 3, 0.15)
    ratios = [[row["times_the_recipe"] for row in rows if row["batch_size"] == n] for n in (1, 8)]
    return [name, str(rows[0]["operators"]), *(f"{np.median(each):.1f}" for each in ratios)]


def guard_row(server: LocalServer, link: Connection, file: np.ndarray) -> list[str]:
    (triton,) = psutil.Process(server.process.pid).children()
    guards = [each for each in triton.children() if "_guard/" in " ".join(each.cmdline())]

    def used() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in guards)

    def step(_: int) -> int:
        return len(link.infer("letterbox_guard", {"image": file[None]}))

    before, done = used(), timed_round(step, 4, 2)
    seconds = (used() - before) / len(done.latencies)
    return [str(len(file)), f"{1000 * seconds:.2f}", f"{1 / seconds:.0f}"]


graphs = [graph_row(*each) for each in VARIANTS.items() if spec_from(each[1]).engine == "dali"]
print(table(["GPU graph", "operators", "times the recipe, 1 file", "8 files"], graphs))
with tempfile.TemporaryDirectory() as scratch:
    spec, models = spec_from({}), Path(scratch) / "models"
    write_pipeline(spec, models)
    jpeg = np.frombuffer(long_run(spec)[0], np.uint8)
    with LocalServer(models) as running, closing(Connection(running.url)) as connection:
        files = [np.pad(jpeg, (0, max(length - len(jpeg), 0))) for length in FILE_BYTES]
        served = [guard_row(running, connection, file) for file in files]
print(table(["bytes", "ms in the guard's process", "files a second for each process"], served))
