"""A served pipeline, and the job that each of the SDK's methods stands for.

Client and AsyncClient differ only in how they wait for these jobs.
"""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen.client.connection import Changed, Connect, Connection, RequestFailed
from preproc_gen.client.job import Job
from preproc_gen.client.options import Options
from preproc_gen.client.uploads import Uploader
from preproc_gen.protocol import results, tensors
from preproc_gen.protocol.contract import Contract, read_contract
from preproc_gen.protocol.errors import ImageError, InputError, ServerError, SetupError
from preproc_gen.protocol.results import (
    Classification,
    ClassMap,
    DepthMap,
    Detections,
    Pose,
    Preprocessed,
    Text,
)
from preproc_gen.protocol.transport import Tensors, TransportError

T = TypeVar("T")
Given = Mapping[str, ArrayLike | None]


def check_pace(concurrency: int, timeout: float) -> None:
    if concurrency < 1 or timeout <= 0:
        raise InputError("concurrency must be at least 1, and timeout more than 0.")


def open_local(
    repository: str | Path, name: str | None, version: int | None, concurrency: int | None
) -> tuple[Connect, str, int]:
    """How to reach the local runner, the pipeline's name there, and the concurrency."""
    if concurrency is not None:
        check_pace(concurrency, 1)
    # The SDK also installs alone, so the full package registers its runner as an entry point.
    for entry_point in entry_points(group="preproc_gen.transports", name="local"):
        try:
            open_repository = entry_point.load()
        except ModuleNotFoundError as error:
            raise SetupError(
                f"Running with no server needs {error.name}, which is not installed. Install "
                "preproc-gen again."
            ) from error
        return open_repository(Path(repository), name, version, concurrency)
    raise SetupError(
        "Running with no server needs all of preproc-gen, but only its client is installed. "
        "Install preproc-gen, or connect to a server with Client(url)."
    )


def good(result: T | ImageError) -> T:
    if isinstance(result, ImageError):
        raise result
    return result


def all_good(found: Iterable[T | ImageError]) -> list[T]:
    return [good(result) for result in found]


def as_rows(vectors: list[np.ndarray]) -> np.ndarray:
    return np.stack(vectors) if vectors else np.zeros((0, 0), np.float32)


def spec_in(ensemble: Any) -> dict[str, Any]:
    return json.loads(ensemble.parameters[tensors.SPEC_PARAMETER].string_value or "{}")


class ServedPipeline:
    """One state of a pipeline. Its jobs raise Changed rather than mix it with another."""

    def __init__(
        self,
        url: str | Connect,
        name: str,
        *,
        version: int | None = None,
        bgr: bool = False,
        **connection: Any,
    ) -> None:
        self.connection = Connection(url, **connection)
        self._asked, self._pinned, self._bgr = name, version, bgr
        self._successor: ServedPipeline | None = None
        try:
            # In this order, so that a first deploy in between is seen in the config.
            only_first = self.connection.versions(name) == ["1"]
            self._adopt(self._current(self.connection.config))
        except BaseException:
            self.close()
            raise
        # Naming the version makes a request fail, where it would have reached the next one.
        self._first = "1" if only_first else ""

    def _current(self, config_of: Callable[[str], Any]) -> Any:
        """The config of the ensemble that serves what was asked for."""
        ensemble = config_of(self._asked)
        contract = read_contract(ensemble)
        if self._pinned in (None, contract.release or 1):
            return ensemble
        return config_of(tensors.versioned(contract.name, self._pinned or 1))

    def _adopt(self, ensemble: Any) -> None:
        self.ensemble, self.contract = ensemble, read_contract(ensemble)
        self._checked = time.monotonic()
        own, release = self.contract.name, self.contract.release
        if release:
            self.name = tensors.versioned(own, release)
        else:
            # NAME_base64 stands for NAME. Any other difference is a folder that was renamed.
            self.name = own if self._asked == tensors.base64_ensemble(own) else self._asked
        self._stem = own if release == 1 else self.name

    @property
    def latest(self) -> "ServedPipeline":
        """As far as has been noticed."""
        found = self
        while found._successor:
            found = found._successor
        return found

    def _notice(self, surely: bool) -> bool:
        """Whether the pipeline has moved on. Asks the server at most once a second, or `surely`."""
        if not self._successor and (surely or time.monotonic() - self._checked > 1):
            transport, timeout = self.connection.transport, self.connection.timeout
            ensemble = self._current(lambda name: transport.config(name, timeout))
            self._checked = time.monotonic()
            if read_contract(ensemble) != self.contract:
                successor = copy(self)
                successor._adopt(ensemble)
                self._successor = successor
        return self._successor is not None

    def following(self, job_of: Callable[["ServedPipeline"], Job[T]]) -> Job[T]:
        """A job that moves to the pipeline's next state when there is one."""
        with suppress(TransportError):
            self.latest._notice(surely=False)
        made = lru_cache(maxsize=1)(job_of)
        first = made(self.latest)

        def renewed() -> Job[T]:
            try:
                return made(self.latest)
            except InputError as error:
                raise ServerError(f"{self._changed()} {error}") from error

        return replace(first, renewed=renewed)

    def close(self) -> None:
        self.connection.close()

    @property
    def spec(self) -> dict[str, Any]:
        return spec_in(self.ensemble)

    def preprocessing(self, given: Given) -> Job[Preprocessed]:
        if self.contract.result == "pixels":
            return self._job(self.name, self.contract, given, results.preprocessed)
        # With a network, the ensemble keeps the pixels to itself.
        alone = replace(self.contract, exact_batch=False, batched_outputs=True)
        return self._job(tensors.preprocess_model(self._stem), alone, given, results.preprocessed)

    def detecting(self, given: Given) -> Job[Detections]:
        self._require("boxes", "detector")
        return self._job(self.name, self.contract, given, results.detections, self.contract.answer)

    def classifying(self) -> Job[Classification]:
        self._require("classes", "classifier")
        return self._job(self.name, self.contract, {}, results.classification, self.contract.answer)

    def embedding(self, normalize: bool) -> Job[np.ndarray]:
        self._require("vectors", "embedding model")
        build = partial(results.vector, normalize=normalize)
        return self._job(self.name, self.contract, {}, build, self.contract.answer)

    def segmenting(self) -> Job[ClassMap]:
        self._require("segments", "semantic segmentation model")
        return self._job(self.name, self.contract, {}, results.class_map, self.contract.answer)

    def measuring_depth(self) -> Job[DepthMap]:
        self._require("depth", "depth model")
        return self._job(self.name, self.contract, {}, results.depth_map, self.contract.answer)

    def reading(self) -> Job[Text]:
        self._require("text", "text recogniser")
        return self._job(self.name, self.contract, {}, results.text, self.contract.answer)

    def posing(self) -> Job[Pose]:
        self._require("points", "top-down pose model")
        return self._job(self.name, self.contract, {}, results.pose, self.contract.answer)

    def outputs(self, given: Given) -> Job[Tensors]:
        return self._job(self.name, self.contract, given, lambda _, outputs, __: outputs)

    def job_for(self, result: str, options: Mapping[str, float | None]) -> Job[Any]:
        """Return the job for a kind of result, by the name that the contract gives it."""
        jobs: dict[str, Callable[[], Job[Any]]] = {
            "boxes": lambda: self.detecting(options),
            "classes": self.classifying,
            "vectors": lambda: self.embedding(bool(options.get("normalize"))),
            "segments": self.segmenting,
            "depth": self.measuring_depth,
            "text": self.reading,
            "points": self.posing,
            "pixels": lambda: self.preprocessing({}),
        }
        if result in jobs:
            return jobs[result]()
        return self._job(self.name, self.contract, {}, results.finite_outputs)

    def answers(self) -> Job[Tensors]:
        """Only the outputs that make up the result."""
        return self._job(
            self.name, self.contract, {}, lambda _, outputs, __: outputs, self.contract.answer
        )

    def _require(self, result: str, what: str) -> None:
        if self.contract.result != result:
            raise InputError(
                f"'{self.name}' has no {what}. Generate it with --model and --decoder."
            )

    def _job(
        self,
        model: str,
        contract: Contract,
        given: Given,
        build: Callable[[Contract, Tensors, Tensors], T],
        wanted: Sequence[str] | None = None,
    ) -> Job[T]:
        promised = wanted or [each.name for each in self.ensemble.output]

        version = self._first if model == self.name and not contract.release else ""

        def check(surely: bool) -> None:
            if self._notice(surely):
                raise self._changed()

        def infer(inputs: Tensors) -> Tensors:
            try:
                reply = self.connection.infer(model, inputs, wanted or (), version, check)
            except RequestFailed as failure:
                with suppress(TransportError):
                    check(surely=not failure.refusal)
                raise
            if model == self.name and not all(name in reply for name in promised):
                raise self._changed()
            return reply

        def result(outputs: Tensors, options: Tensors) -> T:
            try:
                return build(contract, outputs, options)
            except results.OffContract as error:
                raise self._changed() from error

        uploader = Uploader.of(contract, self._bgr)
        return Job(contract, uploader, Options(contract, given), infer, result)

    def _changed(self) -> Changed:
        return Changed(
            f"'{self._asked}' at {self.connection.url} has changed since this client connected. "
            "Run the command again, or make a new client."
        )
