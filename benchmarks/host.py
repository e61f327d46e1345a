"""This benchmark measures the processor time of the DALI graphs, and that of the guard.

Usage: python benchmarks/host.py [--no-server] [GRAPH ...]

It prints three tables:
1. The host's work for each GPU graph, as a multiple of the usual DALI recipe's.
2. The time that each CPU graph takes for one JPEG on one thread.
3. The time that a served guard takes for one file. --no-server leaves this table out.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import psutil

from preproc_gen.build.engines.dali import build, recipes, serialized
from preproc_gen.build.engines.dali.runner import DALI_VERSION, Runner
from preproc_gen.build.repository.writing import write_pipeline
from preproc_gen.checks.text_table import table
from preproc_gen.client.connection import Connection
from preproc_gen.performance.bench.host_work import FILE_BYTES, measure_host_work
from preproc_gen.reference.scene import scene
from preproc_gen.resolve.loading import spec_from
from preproc_gen.resolve.presets import preset_names
from preproc_gen.serving.server.local import LocalServer

BORDERS = ("reflect", "symmetric", "replicate", "circular")
GRAPHS = {name: {"preset": name} for name in preset_names()}
GRAPHS |= {border: {"pad": {"border": border}} for border in BORDERS}
PHOTO_SIZES = ((427, 640), (720, 1280), (1080, 1920))
ROUNDS, GUARD_REQUESTS = 7, 500


def jpeg_of(height: int, width: int) -> np.ndarray:
    """Return the bytes of a JPEG of a synthetic scene."""
    return cv2.imencode(".jpg", scene(height, width))[1].ravel()


def host_work_row(name: str) -> list[str]:
    """Return a graph's number of operators, and its host work for batches of 1 and 8."""
    spec = spec_from(GRAPHS[name] | {"serving": {"device": "gpu"}})
    results = measure_host_work(spec, 3, 0.15)
    cells = [name, str(results[0]["operators"])]
    for batch_size in (1, 8):
        ratios = [row["times_the_recipe"] for row in results if row["batch_size"] == batch_size]
        cells.append(f"{statistics.median(ratios):.1f}")
    return cells


def cpu_time_row(name: str) -> list[str]:
    """Return a graph's milliseconds at each size, and its speed over a centre crop's recipe."""
    spec = spec_from(GRAPHS[name])
    graphs = [serialized.for_dali(build.build_model(spec), DALI_VERSION)]
    if spec.crop:
        graphs.append(recipes.centre_crop_recipe(spec))
    runners = [Runner(graph, batch_size=1, threads=1) for graph in graphs]
    seconds = np.zeros((len(PHOTO_SIZES), ROUNDS, len(runners)))
    for size_index, size in enumerate(PHOTO_SIZES):
        inputs = {"image": [jpeg_of(*size)]}
        # The graphs take turns, so that a change in the machine's load affects both alike.
        for round_index, runner_index in np.ndindex(ROUNDS, len(runners)):
            start = time.process_time()
            runners[runner_index].run_in_place(inputs)
            seconds[size_index, round_index, runner_index] = time.process_time() - start
    milliseconds = 1000 * np.median(seconds, axis=1)
    speed = statistics.geometric_mean(milliseconds[:, -1] / milliseconds[:, 0])
    times = [f"{value:.1f}" for value in milliseconds[:, 0]]
    return [name, *times, f"{speed:.2f}" if spec.crop else ""]


def guard_row(server: LocalServer, connection: Connection, file: np.ndarray) -> list[str]:
    """Return the processor time that the guard's own processes take for one file."""
    (triton,) = psutil.Process(server.process.pid).children()
    guards = [child for child in triton.children() if "_guard/" in " ".join(child.cmdline())]

    def seconds_used() -> float:
        return sum(guard.cpu_times().user + guard.cpu_times().system for guard in guards)

    before = seconds_used()
    for _ in range(GUARD_REQUESTS):
        connection.infer("letterbox_guard", {"image": file[None]})
    seconds = (seconds_used() - before) / GUARD_REQUESTS
    return [str(len(file)), f"{1000 * seconds:.2f}", f"{1 / seconds:.0f}"]


def guard_rows() -> list[list[str]]:
    """Serve the default pipeline, and time its guard on files of several lengths."""
    jpeg = jpeg_of(400, 600)
    files = [np.pad(jpeg, (0, max(length - len(jpeg), 0))) for length in FILE_BYTES]
    with tempfile.TemporaryDirectory() as folder:
        repository = Path(folder) / "models"
        write_pipeline(spec_from({}), repository)
        with LocalServer(repository) as server, closing(Connection(server.url)) as connection:
            return [guard_row(server, connection, file) for file in files]


def main() -> None:
    """Print the tables for the graphs on the command line, or for all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", metavar="GRAPH", help=", ".join(GRAPHS))
    parser.add_argument("--no-server", action="store_true")
    arguments = parser.parse_args()
    names = [
        name for name in arguments.graphs or GRAPHS if spec_from(GRAPHS[name]).engine == "dali"
    ]

    headings = ["GPU graph", "operators", "times the recipe, 1 file", "8 files"]
    print(table(headings, [host_work_row(name) for name in names]))
    sizes = [f"ms at {width}x{height}" for height, width in PHOTO_SIZES]
    headings = ["CPU graph", *sizes, "speed over the recipe"]
    print(table(headings, [cpu_time_row(name) for name in names]))
    if not arguments.no_server:
        headings = ["bytes", "ms in the guard's process", "files a second for each process"]
        print(table(headings, guard_rows()))


if __name__ == "__main__":
    main()
