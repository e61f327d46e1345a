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
from preproc_gen.build.repository.writing import write_files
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
# A trial is named NAME@tune0, NAME@tune1 and so on. No pipeline's name can contain an "@", so a
# later run can safely remove the trials that a killed run left.
_TRIAL_MARK = "@tune"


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
    concurrencies: Sequence[int]

    def run(self, choices: Sequence[Choice], budget: float) -> list[Point]:
        """Measure as many choices as fit into `budget` seconds.

        The first choice is measured again at the end, which shows how far the machine drifts.
        """
        waiting = [*choices, choices[0]]
        points: list[Point] = []
        deadline = time.monotonic() + budget
        load_seconds = 0.0
        with tqdm(total=len(waiting), unit="trial", disable=None) as bar:
            while waiting:
                trial_start = time.monotonic()
                seconds_left = deadline - trial_start
                # A trial should measure for at least as long as the last one took to load.
                min_trial_seconds = 2 * load_seconds
                if points and seconds_left < min_trial_seconds * len(waiting):
                    # The least promising choices are dropped. The last one always stays, because
                    # it is the present settings again.
                    trials_that_fit = int(seconds_left / min_trial_seconds)
                    others_to_keep = max(trials_that_fit - 1, 0)
                    del waiting[others_to_keep:-1]
                with self._loaded(waiting[0], len(points)) as served:
                    load_seconds = time.monotonic() - trial_start
                    trial_seconds = max(seconds_left / len(waiting) - load_seconds, 0)
                    points += self._measured(served, waiting.pop(0), trial_seconds)
                bar.update()
        return points

    def _measured(self, served: ServedPipeline, choice: Choice, seconds: float) -> Iterator[Point]:
        """Yield the throughput and the p99 latency for each number of requests in flight."""
        run_round = closed_loop(sdk_sender(served))
        round_seconds = seconds / (len(self.concurrencies) * _ROUNDS + 1)
        # The first round is a warm-up.
        run_round(self.files, round_seconds, max(self.concurrencies))
        for in_flight in self.concurrencies:
            rounds = [run_round(self.files, round_seconds, in_flight) for _ in range(_ROUNDS)]
            rates = [result.images_per_second for result in rounds]
            latencies = [1000 * value for result in rounds for value in result.latencies]
            rate, p99 = statistics.median(rates), float(np.percentile(latencies, 99))
            spread = (max(rates) - min(rates)) / rate
            yield Point(choice, in_flight, rate, p99, spread, len(latencies))

    @contextmanager
    def _loaded(self, choice: Choice, number: int) -> Iterator[ServedPipeline]:
        """Write and load the pipeline with this choice, and remove it again afterwards."""
        name = f"{self.resolved.spec.name}{_TRIAL_MARK}{number}"
        spec = with_choice(self.resolved.spec, choice).changed("serving", base64=False)
        contents = pipeline_files(
            spec.model_copy(update={"name": name, "version": None}), self.resolved.network
        )
        with closing(Connection(self.url, **self.connection)) as connection:
            try:
                self._remove(connection)
                write_files(self.folder, contents)
                models = {path.partition("/")[0] for path in contents}
                # In reverse order of names, the main ensemble comes after the models that it runs.
                for model in sorted(models, reverse=True):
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
        for folder in sorted(self.folder.glob(f"{self.resolved.spec.name}{_TRIAL_MARK}*")):
            with suppress(TransportError):
                connection.server.unload(folder.name, _LOAD_SECONDS)
            shutil.rmtree(folder)
