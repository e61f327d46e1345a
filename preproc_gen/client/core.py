"""This module holds the logic that `Client` and `AsyncClient` share.

`ServedPipeline` reads a pipeline's contract from the server. The contract is the JSON document
that says how to call the pipeline. From it, `ServedPipeline` builds a `Job` for each of the SDK's
methods, which turns images into requests and replies into results. The two clients differ only in
how they wait for these jobs.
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
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen.client.connection import Connect, Connection, PipelineChanged, RequestFailed
from preproc_gen.client.discovery import default_pipeline
from preproc_gen.client.job import Job
from preproc_gen.client.options import Options
from preproc_gen.client.uploads import Uploader
from preproc_gen.protocol import replies, tensors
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
# The caller's value for each input other than the image, such as a threshold. None means that
# the pipeline's default applies.
OptionValues = Mapping[str, ArrayLike | None]

# A client asks this often whether another version has become live.
_REFRESH_SECONDS = 1


def check_concurrency_and_timeout(concurrency: int, timeout: float) -> None:
    """Refuse a concurrency or a timeout with which no request could succeed."""
    if concurrency < 1:
        raise InputError(f"concurrency must be at least 1, but it is {concurrency}.")
    if timeout <= 0:
        raise InputError(f"timeout must be more than 0 seconds, but it is {timeout}.")


def open_local(
    repository: str | Path, name: str | None, version: int | None, concurrency: int | None
) -> tuple[Connect, str, int]:
    """Open a repository in this process.

    Returns:
        Three values: a function that creates the transport, the ensemble's name, and the
        concurrency to use.
    """
    if concurrency is not None:
        check_concurrency_and_timeout(concurrency, timeout=1)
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


def result_or_raise(result: T | ImageError) -> T:
    """Return one image's result, or raise the error that stands in its place."""
    if isinstance(result, ImageError):
        raise result
    return result


def results_or_raise(image_results: Iterable[T | ImageError]) -> list[T]:
    """Return every image's result, or raise the first image's error."""
    return [result_or_raise(result) for result in image_results]


def stack_vectors(vectors: list[np.ndarray]) -> np.ndarray:
    """Stack vectors as the rows of a matrix, which is empty if there are none."""
    return np.stack(vectors) if vectors else np.zeros((0, 0), np.float32)


def spec_in(ensemble: Any) -> dict[str, Any]:
    """Return the spec that is stored in an ensemble's config."""
    return json.loads(ensemble.parameters[tensors.SPEC_PARAMETER].string_value or "{}")


def _unchanged_outputs(contract: Contract, outputs: Tensors, options: Tensors) -> Tensors:
    return outputs


class _Route(NamedTuple):
    """Says where to send a request so that it reaches one particular version of a pipeline."""

    model: str
    # Triton's own version of that model. An empty text means whichever is loaded.
    triton_version: str = ""


class ServedPipeline:
    """Represents one version of a pipeline on a server, and builds jobs that call it.

    A deploy can replace the pipeline while a client is connected. A job never reads the new
    version's reply with the old version's contract, but raises `PipelineChanged` instead. This
    object then links to a successor, which is the `ServedPipeline` of the new version. A job from
    `job_that_follows_deploys` continues with that successor.
    """

    def __init__(
        self,
        url: str | Connect,
        name: str | None,
        *,
        version: int | None = None,
        bgr: bool = False,
        **connection_options: Any,
    ) -> None:
        self.connection = Connection(url, **connection_options)
        self._pinned_version, self._bgr = version, bgr
        self._successor: ServedPipeline | None = None
        try:
            self.requested_name = name or default_pipeline(self.connection)
            self._read_ensemble(self._current_ensemble(self.connection.config))
            self._route = self._find_route(self.connection.versions)
        except BaseException:
            self.close()
            raise

    def _current_ensemble(self, read_config: Callable[[str], Any]) -> Any:
        """Return the config of the ensemble that serves the requested name and version."""
        ensemble = read_config(self.requested_name)
        contract = read_contract(ensemble)
        live_version = contract.release or 1
        if self._pinned_version is None or self._pinned_version == live_version:
            return ensemble
        return read_config(tensors.versioned(contract.name, self._pinned_version))

    def _read_ensemble(self, ensemble: Any) -> None:
        """Store an ensemble's config and its contract, and work out which models to call."""
        self.ensemble, self.contract = ensemble, read_contract(ensemble)
        self._refreshed_at = time.monotonic()
        pipeline_name, version = self.contract.name, self.contract.release
        if version:
            self.name = tensors.versioned(pipeline_name, version)
        elif self.requested_name == tensors.base64_ensemble(pipeline_name):
            # The SDK sends bytes, so it calls the plain ensemble in place of the base64 one.
            self.name = pipeline_name
        else:
            # This differs from the contract's name if the user has renamed the ensemble's folder.
            self.name = self.requested_name
        # The steps of version 1 keep the names that they had before there were versions.
        self._step_prefix = pipeline_name if version == 1 else self.name

    def _find_route(self, read_versions: Callable[[str], list[str]]) -> _Route:
        """Return a route that reaches this contract's version, and never a later one."""
        if self.contract.release:
            # The name is NAME_vN, which no other version shares.
            return _Route(self.name)
        # Before its first deploy, a pipeline is Triton's version 1 of NAME. Naming that version
        # makes a request fail after the switch, where it would otherwise reach the new pipeline.
        if read_versions(self.name) == ["1"]:
            return _Route(self.name, "1")
        # Once `generate --new-version` has added the folder NAME/2, reloading any step makes
        # Triton serve the old pipeline as version 2. NAME_v1 is then the safe way to reach it.
        first_version = tensors.versioned(self.name, 1)
        with suppress(TransportError):
            config = self.connection.transport.config(first_version, self.connection.timeout)
            if read_contract(config).fingerprint == self.contract.fingerprint:
                return _Route(first_version)
        return _Route(self.name)

    @property
    def latest(self) -> "ServedPipeline":
        """Return the newest version of the pipeline that this client has seen so far."""
        pipeline = self
        while pipeline._successor:
            pipeline = pipeline._successor
        return pipeline

    def _has_changed(self, ask_now: bool) -> bool:
        """Return whether the pipeline has been replaced, and if so create its successor.

        The server is asked at most once a second, unless `ask_now` is set.
        """
        if self._successor:
            return True
        if not ask_now and time.monotonic() - self._refreshed_at <= _REFRESH_SECONDS:
            return False
        current = copy(self)
        current._read_ensemble(self._current_ensemble(self.connection.model_config))
        self._refreshed_at = time.monotonic()
        if ask_now or current.contract != self.contract:
            current._route = current._find_route(self.connection.model_versions)
        if (current.contract, current._route) != (self.contract, self._route):
            self._successor = current
        return self._successor is not None

    def job_that_follows_deploys(self, build_job: Callable[["ServedPipeline"], Job[T]]) -> Job[T]:
        """Return a job that moves to the pipeline's next version when one becomes live."""
        with suppress(TransportError):
            self.latest._has_changed(ask_now=False)
        cached_job = lru_cache(maxsize=1)(build_job)

        def for_latest_version() -> Job[T]:
            try:
                return cached_job(self.latest)
            except InputError as error:
                raise ServerError(f"{self._changed_error()} {error}") from error

        return replace(cached_job(self.latest), for_latest_version=for_latest_version)

    def close(self) -> None:
        """Close the connection, which every successor shares."""
        self.connection.close()

    @property
    def spec(self) -> dict[str, Any]:
        """Return the resolved spec, in the shape of a spec file."""
        return spec_in(self.ensemble)

    def preprocessing_job(self, options: OptionValues) -> Job[Preprocessed]:
        """Return the job that returns each image as the network would receive it."""
        if self.contract.result == "pixels":
            return self._job(self.name, self.contract, options, replies.preprocessed)
        # An ensemble with a network does not return the pixels, so call its preprocessing alone.
        contract = replace(self.contract, exact_batch=False, batched_outputs=True)
        model = tensors.preprocess_model(self._step_prefix)
        return self._job(model, contract, options, replies.preprocessed)

    def detection_job(self, options: OptionValues) -> Job[Detections]:
        """Return the job that detects objects."""
        return self._result_job("boxes", "detector", replies.detections, options)

    def classification_job(self) -> Job[Classification]:
        """Return the job that classifies images."""
        return self._result_job("classes", "classifier", replies.classification, {})

    def embedding_job(self, normalize: bool) -> Job[np.ndarray]:
        """Return the job that computes a vector for each image."""
        build_result = partial(replies.vector, normalize=normalize)
        return self._result_job("vectors", "embedding model", build_result, {})

    def segmentation_job(self) -> Job[ClassMap]:
        """Return the job that assigns a class to each pixel."""
        return self._result_job("segments", "semantic segmentation model", replies.class_map, {})

    def depth_job(self) -> Job[DepthMap]:
        """Return the job that estimates the depth of each pixel."""
        return self._result_job("depth", "depth model", replies.depth_map, {})

    def text_job(self) -> Job[Text]:
        """Return the job that reads text."""
        return self._result_job("text", "text recogniser", replies.text, {})

    def pose_job(self) -> Job[Pose]:
        """Return the job that finds the keypoints of one object."""
        return self._result_job("points", "top-down pose model", replies.pose, {})

    def outputs_job(self, options: OptionValues) -> Job[Tensors]:
        """Return the job that returns every output tensor of the ensemble."""
        return self._job(self.name, self.contract, options, _unchanged_outputs)

    def result_tensors_job(self) -> Job[Tensors]:
        """Return the job that returns only the output tensors which make up the result."""
        return self._job(self.name, self.contract, {}, _unchanged_outputs, self.contract.answer)

    def job_for(self, result: str, options: Mapping[str, float | None]) -> Job[Any]:
        """Return the job for a kind of result, which is a value of `Contract.result`.

        For a kind that has no job of its own, the job returns the raw output tensors.
        """
        jobs: dict[str, Callable[[], Job[Any]]] = {
            "boxes": lambda: self.detection_job(options),
            "classes": self.classification_job,
            "vectors": lambda: self.embedding_job(bool(options.get("normalize"))),
            "segments": self.segmentation_job,
            "depth": self.depth_job,
            "text": self.text_job,
            "points": self.pose_job,
            "pixels": lambda: self.preprocessing_job({}),
        }
        if result in jobs:
            return jobs[result]()
        return self._job(self.name, self.contract, {}, replies.finite_outputs)

    def _result_job(
        self,
        result: str,
        kind_of_model: str,
        build_result: Callable[[Contract, Tensors, Tensors], T],
        options: OptionValues,
    ) -> Job[T]:
        """Return a job for one kind of result, and refuse a pipeline that gives another kind."""
        if self.contract.result != result:
            raise InputError(
                f"'{self.name}' has no {kind_of_model}: it returns {self.contract.result}, and "
                f"this call needs {result}. Use the method for {self.contract.result}, or generate "
                "the pipeline with another --model or --decoder."
            )
        return self._job(self.name, self.contract, options, build_result, self.contract.answer)

    def _job(
        self,
        model: str,
        contract: Contract,
        options: OptionValues,
        build_result: Callable[[Contract, Tensors, Tensors], T],
        output_names: Sequence[str] | None = None,
    ) -> Job[T]:
        """Return a job that calls `model`. It asks for every output, unless some are named."""
        is_ensemble = model == self.name
        route = self._route if is_ensemble else _Route(model)
        expected_outputs = output_names or [output.name for output in self.ensemble.output]

        def raise_if_changed(ask_now: bool) -> None:
            if self._has_changed(ask_now):
                raise self._changed_error()

        def infer(inputs: Tensors) -> Tensors:
            try:
                # If the server may have restarted, `raise_if_changed` is told to ask it at once.
                reply = self.connection.infer(
                    route.model,
                    inputs,
                    output_names or (),
                    route.triton_version,
                    before_attempt=raise_if_changed,
                )
            except RequestFailed as failure:
                # Any failure but a bad image may mean that the pipeline has been replaced.
                with suppress(TransportError):
                    raise_if_changed(ask_now=not failure.refusal)
                raise
            if is_ensemble and not all(name in reply for name in expected_outputs):
                raise self._changed_error()
            return reply

        def result(outputs: Tensors, image_options: Tensors) -> T:
            try:
                return build_result(contract, outputs, image_options)
            except replies.ContractMismatch as error:
                raise self._changed_error() from error

        uploader = Uploader.of(contract, self._bgr)
        return Job(contract, uploader, Options(contract, options), infer, result)

    def _changed_error(self) -> PipelineChanged:
        return PipelineChanged(
            f"'{self.requested_name}' at {self.connection.url} has changed since this client "
            "connected. Run the command again, or make a new client."
        )
