"""This module loads each candidate on a server under a temporary name, and measures it."""

import shutil
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from preproc_gen.build.graph.contents import pipeline_files
from preproc_gen.build.repository.writing import stage
from preproc_gen.client.connection import Connection
from preproc_gen.client.core import ServedPipeline
from preproc_gen.performance.bench.measurement import closed_loop
from preproc_gen.performance.bench.whole_model import sdk_sender
from preproc_gen.performance.tuning.candidates import Choice, with_choice
from preproc_gen.performance.tuning.report import Point
from preproc_gen.protocol.errors import ServerError
from preproc_gen.protocol.transport import TransportError
from preproc_gen.resolve.resolution import Resolved

_ROUNDS, _LOAD_SECONDS = 3, 600
# No pipeline's name can hold this, so a later run can safely remove what a killed run left.
_MARK = "@tune"


@dataclass(frozen=True)
class Trials:
    """Holds a pipeline, the server on which its variants are tried, and the load to send."""

    resolved: Resolved
    # The server loads its models from this folder.
    folder: Path
    url: str
    connection: Mapping[str, Any]
    files: Sequence[bytes]
    # Each choice is measured with each of these numbers of requests in flight.
    levels: Sequence[int]

    def run(self, choices: Sequence[Choice], budget: float) -> list[Point]:
        """Measure as many choices as fit into `budget` seconds.

        The first choice is measured again at the end, which shows how far the machine drifts.
        """
        waiting, points = [*choices, choices[0]], list[Point]()
        started, load_seconds = time.monotonic(), 0.0
        with tqdm(total=len(waiting), unit="trial", disable=None) as bar:
            while waiting:
                trial_start = time.monotonic()
                seconds_left = started + budget - trial_start
                if points and seconds_left < 2 * load_seconds * len(waiting):
                    # Loading may take half of the time that is left. The least promising choices
                    # are dropped, but never the last, which is the present settings again.
                    del waiting[max(int(seconds_left / (2 * load_seconds)) - 1, 0) : -1]
                with self._loaded(waiting[0], len(points)) as served:
                    load_seconds = time.monotonic() - trial_start
                    trial_seconds = max(seconds_left / len(waiting) - load_seconds, 0)
                    points += self._measured(served, waiting.pop(0), trial_seconds)
                bar.update()
        return points

    def _measured(self, served: ServedPipeline, choice: Choice, seconds: float) -> Iterator[Point]:
        """Yield the throughput and the p99 latency at each level of concurrency."""
        run_round = closed_loop(sdk_sender(served))
        round_seconds = seconds / (len(self.levels) * _ROUNDS + 1)
        # The first round is a warm-up.
        run_round(self.files, round_seconds, max(self.levels))
        for level in self.levels:
            rounds = [run_round(self.files, round_seconds, level) for _ in range(_ROUNDS)]
            rates = [result.images_per_second for result in rounds]
            latencies = [1000 * value for result in rounds for value in result.latencies]
            rate, p99 = statistics.median(rates), float(np.percentile(latencies, 99))
            yield Point(choice, level, rate, p99, (max(rates) - min(rates)) / rate, len(latencies))

    @contextmanager
    def _loaded(self, choice: Choice, number: int) -> Iterator[ServedPipeline]:
        """Write and load the pipeline with this choice, and remove it again afterwards."""
        name = f"{self.resolved.spec.name}{_MARK}{number}"
        spec = with_choice(self.resolved.spec, choice).changed("serving", base64=False)
        contents = pipeline_files(
            spec.model_copy(update={"name": name, "version": None}), self.resolved.network
        )
        with closing(Connection(self.url, **self.connection)) as connection:
            try:
                self._remove(connection)
                stage(self.folder, contents)
                # In reverse order of names, each ensemble comes after the steps that it runs.
                for model in sorted({path.partition("/")[0] for path in contents}, reverse=True):
                    self._load(connection, model)
                with closing(ServedPipeline(self.url, name, **self.connection)) as served:
                    yield served
            finally:
                self._remove(connection)

    def _load(self, connection: Connection, model: str) -> None:
        try:
            connection.server.load(model, None, _LOAD_SECONDS)
        except TransportError as error:
            raise ServerError(
                f"The server at {self.url} did not load a trial. It needs model control, and "
                f"its repository must be {self.folder}. It says: {error}"
            ) from error

    def _remove(self, connection: Connection) -> None:
        """Unload and delete every trial of this pipeline."""
        for folder in sorted(self.folder.glob(f"{self.resolved.spec.name}{_MARK}*")):
            with suppress(TransportError):
                connection.server.unload(folder.name, _LOAD_SECONDS)
            shutil.rmtree(folder)
