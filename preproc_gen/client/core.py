"""A served pipeline, and the job that each of the SDK's methods stands for.

Client and AsyncClient differ only in how they wait for these jobs.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen import tensors
from preproc_gen.client import results
from preproc_gen.client.connection import Connection, RequestFailed
from preproc_gen.client.contract import Contract, read_contract
from preproc_gen.client.job import Job
from preproc_gen.client.options import Options
from preproc_gen.client.results import Classification, ClassMap, DepthMap, Detections, Preprocessed
from preproc_gen.client.transport import Tensors
from preproc_gen.client.uploads import Uploader
from preproc_gen.errors import ImageError, InputError, ServerError

T = TypeVar("T")
Given = Mapping[str, ArrayLike | None]


def check_pace(concurrency: int, timeout: float) -> None:
    if concurrency < 1 or timeout <= 0:
        raise InputError("concurrency must be at least 1, and timeout more than 0.")


def good(result: T | ImageError) -> T:
    if isinstance(result, ImageError):
        raise result
    return result


def all_good(found: Iterable[T | ImageError]) -> list[T]:
    return [good(result) for result in found]


def as_rows(vectors: list[np.ndarray]) -> np.ndarray:
    return np.stack(vectors) if vectors else np.zeros((0, 0), np.float32)


class ServedPipeline:
    def __init__(self, url: str, name: str, **connection: Any) -> None:
        self.connection = Connection(url, **connection)
        try:
            self.ensemble = self.connection.config(name)
            self.contract = read_contract(self.ensemble)
        except BaseException:
            self.close()
            raise
        # NAME_base64 stands for NAME. Any other difference is a folder that was renamed.
        is_base64 = name == tensors.base64_ensemble(self.contract.name)
        self.name = self.contract.name if is_base64 else name

    def close(self) -> None:
        self.connection.close()

    @cached_property
    def spec(self) -> dict[str, Any]:
        return json.loads(self.ensemble.parameters[tensors.SPEC_PARAMETER].string_value or "{}")

    def preprocessing(self, given: Given) -> Job[Preprocessed]:
        if self.contract.result == "pixels":
            return self._job(self.name, self.contract, given, results.preprocessed)
        # With a network, the ensemble keeps the pixels to itself.
        alone = replace(self.contract, exact_batch=False, batched_outputs=True)
        return self._job(tensors.preprocess_model(self.name), alone, given, results.preprocessed)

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

    def outputs(self, given: Given) -> Job[Tensors]:
        return self._job(self.name, self.contract, given, lambda _, outputs, __: outputs)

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

        def infer(inputs: Tensors) -> Tensors:
            try:
                reply = self.connection.infer(model, inputs, wanted or ())
            except RequestFailed as failure:
                if (
                    not failure.refusal
                    and read_contract(self.connection.config(self.ensemble.name)) != self.contract
                ):
                    raise self._changed() from failure
                raise
            if model == self.name and not all(name in reply for name in promised):
                raise self._changed()
            return reply

        def result(outputs: Tensors, options: Tensors) -> T:
            try:
                return build(contract, outputs, options)
            except results.OffContract as error:
                raise self._changed() from error

        uploader = Uploader(contract.limits, contract.input == "raw")
        return Job(contract, uploader, Options(contract, given), infer, result)

    def _changed(self) -> ServerError:
        return ServerError(
            f"'{self.name}' at {self.connection.url} has changed since this client connected. "
            "Run the command again, or make a new client."
        )
