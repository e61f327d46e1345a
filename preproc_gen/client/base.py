"""This module holds all that Client and AsyncClient share: their arguments and their requests."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen.client.connection import Connect
from preproc_gen.client.core import ServedPipeline, check_concurrency_and_timeout, open_local
from preproc_gen.client.job import Job
from preproc_gen.protocol.results import Detections, Preprocessed

T = TypeVar("T")
ClientType = TypeVar("ClientType", bound="BaseClient")
# Makes the job for one call. It is called again whenever a deploy has changed the pipeline.
JobFactory = Callable[[ServedPipeline], Job[T]]


class BaseClient(ABC):
    """Holds a client's settings. A subclass decides when to connect and how to wait."""

    def __init__(
        self,
        url: str | Connect = "localhost:8001",
        name: str | None = None,
        *,
        timeout: float = 60,
        concurrency: int = 4,
        progress: bool = True,
        headers: Mapping[str, str] | None = None,
        ssl: bool = False,
        root_certificates: str | Path | None = None,
        private_key: str | Path | None = None,
        certificate_chain: str | Path | None = None,
        bgr: bool = False,
        version: int | None = None,
    ) -> None:
        check_concurrency_and_timeout(concurrency, timeout)
        self.name = name
        self._concurrency = concurrency
        self._progress = progress
        self._open_pipeline = partial(
            ServedPipeline,
            url,
            name,
            timeout=timeout,
            headers=headers,
            ssl=ssl,
            root_certificates=root_certificates,
            private_key=private_key,
            certificate_chain=certificate_chain,
            bgr=bgr,
            version=version,
        )
        self._set_up()

    @abstractmethod
    def _set_up(self) -> None:
        """Finish the construction, once the settings are stored."""

    @abstractmethod
    def _latest(self) -> ServedPipeline:
        """Return the newest state of the pipeline that this client has noticed."""

    def _connect(self) -> ServedPipeline:
        pipeline = self._open_pipeline()
        self.name = pipeline.requested_name
        return pipeline

    @classmethod
    def local(
        cls: type[ClientType],
        repository: str | Path,
        name: str | None = None,
        *,
        concurrency: int | None = None,
        progress: bool = True,
        bgr: bool = False,
        version: int | None = None,
    ) -> ClientType:
        """Return a client that runs a repository's own files in this process, with no server.

        Args:
            repository: The folder that `generate` wrote.
            name: The pipeline. Leave it out if the repository has only one.
            concurrency: How many requests share the CPU cores. The default is one for each core.
                With 1, a single image gets all the cores.
            progress: Show a progress bar on a terminal.
            bgr: Arrays are in OpenCV's channel order, and not RGB.
            version: Use this version of the pipeline, and not the live one.

        Raises:
            InputError: The folder holds no such pipeline.
            SetupError: Only the client package is installed, and not all of preproc-gen.

        Example:
            with Client.local("model_repository") as client:
                (detections,) = client.detect("photo.jpg")
        """
        connect, ensemble, concurrency = open_local(repository, name, version, concurrency)
        return cls(connect, ensemble, concurrency=concurrency, progress=progress, bgr=bgr)

    @property
    def spec(self) -> dict[str, Any]:
        """Return the pipeline's complete settings, in the shape of a spec file."""
        return self._latest().spec

    @property
    def version(self) -> int:
        """Return the version of the pipeline that requests go to."""
        return self._latest().contract.release or 1


def preprocess_job(fill: ArrayLike | None, size: ArrayLike | None) -> JobFactory[Preprocessed]:
    """Return the job of `preprocess`."""
    return lambda pipeline: pipeline.preprocessing_job({"fill": fill, "size": size})


def detect_job(
    score_threshold: float | None,
    iou_threshold: float | None,
    fill: ArrayLike | None,
    size: ArrayLike | None,
) -> JobFactory[Detections]:
    """Return the job of `detect`."""
    options = {
        "score_threshold": score_threshold,
        "iou_threshold": iou_threshold,
        "fill": fill,
        "size": size,
    }
    return lambda pipeline: pipeline.detection_job(options)


def embed_job(normalize: bool) -> JobFactory[np.ndarray]:
    """Return the job of `embed`."""
    return lambda pipeline: pipeline.embedding_job(normalize)


def outputs_job(pipeline: ServedPipeline) -> Job[dict[str, np.ndarray]]:
    """Return the job of `iter_outputs`."""
    return pipeline.outputs_job({})
