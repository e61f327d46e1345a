"""Loading each candidate on a server under a name of its own, and measuring it."""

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
from preproc_gen.performance.bench.whole_model import through_sdk
from preproc_gen.performance.tuning.candidates import Choice, with_choice
from preproc_gen.performance.tuning.report import Point
from preproc_gen.protocol.errors import ServerError
from preproc_gen.protocol.transport import TransportError
from preproc_gen.resolve.resolution import Resolved

_ROUNDS, _LOAD_SECONDS = 3, 600
# No pipeline's name has this sign, so what a killed run left is known, and removed.
_MARK = "@tune"


@dataclass(frozen=True)
class Trials:
    resolved: Resolved
    # The folder that the server loads from.
    folder: Path
    url: str
    connection: Mapping[str, Any]
    files: Sequence[bytes]
    levels: Sequence[int]

    def run(self, choices: Sequence[Choice], budget: float) -> list[Point]:
        """The first choice is measured again at the end, which shows how far the machine drifts."""
        waiting, points = [*choices, choices[0]], list[Point]()
        started, loading = time.monotonic(), 0.0
        with tqdm(total=len(waiting), unit="trial", disable=None) as bar:
            while waiting:
                before = time.monotonic()
                left = started + budget - before
                if points and left < 2 * loading * len(waiting):
                    # Loading would take most of what is left, so the least likely go untried.
                    del waiting[max(int(left / (2 * loading)) - 1, 0) : -1]
                with self._loaded(waiting[0], len(points)) as served:
                    loading = time.monotonic() - before
                    share = max(left / len(waiting) - loading, 0)
                    points += self._measured(served, waiting.pop(0), share)
                bar.update()
        return points

    def _measured(self, served: ServedPipeline, choice: Choice, seconds: float) -> Iterator[Point]:
        way, turn = through_sdk(served), seconds / (len(self.levels) * _ROUNDS + 1)
        way(self.files, turn, max(self.levels))
        for level in self.levels:
            rounds = [way(self.files, turn, level) for _ in range(_ROUNDS)]
            rates = [each.images_per_second for each in rounds]
            latencies = [1000 * value for each in rounds for value in each.latencies]
            rate, p99 = statistics.median(rates), float(np.percentile(latencies, 99))
            yield Point(choice, level, rate, p99, (max(rates) - min(rates)) / rate, len(latencies))

    @contextmanager
    def _loaded(self, choice: Choice, number: int) -> Iterator[ServedPipeline]:
        own = self.resolved.spec
        name = f"{own.name}{_MARK}{number}"
        spec = with_choice(own, choice).changed("serving", base64=False)
        contents = pipeline_files(
            spec.model_copy(update={"name": name, "version": None}), self.resolved.network
        )
        with closing(Connection(self.url, **self.connection)) as link:
            try:
                self._remove(link)
                stage(self.folder, contents)
                # The ensembles last, as they run the others.
                for model in sorted({path.partition("/")[0] for path in contents}, reverse=True):
                    self._load(link, model)
                with closing(ServedPipeline(self.url, name, **self.connection)) as served:
                    yield served
            finally:
                self._remove(link)

    def _load(self, link: Connection, model: str) -> None:
        try:
            link.server.load(model, None, _LOAD_SECONDS)
        except TransportError as error:
            raise ServerError(
                f"{self.url} did not load a trial. It needs model control, and must serve "
                f"{self.folder} itself. It says: {error}"
            ) from error

    def _remove(self, link: Connection) -> None:
        for folder in sorted(self.folder.glob(f"{self.resolved.spec.name}{_MARK}*")):
            with suppress(TransportError):
                link.server.unload(folder.name, _LOAD_SECONDS)
            shutil.rmtree(folder)
