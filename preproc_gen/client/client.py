"""The client of a generated pipeline."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen.client.connection import Connect
from preproc_gen.client.core import ServedPipeline, all_good, as_rows, check_pace, open_local
from preproc_gen.client.feed import Feed, Images
from preproc_gen.client.job import Item, Job
from preproc_gen.protocol.errors import ImageError
from preproc_gen.protocol.results import (
    Classification,
    ClassMap,
    DepthMap,
    Detections,
    Pose,
    Preprocessed,
    Text,
)

T = TypeVar("T")


class Client:
    """Sends paths, folders, bytes, arrays, tensors and Pillow images. Threads may share one.

    `preprocess`, `detect` and the like return their results in the input's order, and raise the
    ImageError of the first bad image. Their `iter_` forms yield results as they come, with an
    ImageError in the place of each bad image.

    `url` is HOST:PORT for gRPC or http://HOST:PORT for HTTP, or several with commas. `timeout`
    bounds each request and the wait for a server that restarts. `concurrency` is the number of
    requests in flight. Any PEM file turns TLS on. The progress bar shows only on a terminal.

    Arrays are RGB, unless `bgr` says that they are OpenCV's. The client follows the pipeline when
    it changes, unless a `version` is pinned.
    """

    def __init__(
        self,
        url: str | Connect = "localhost:8001",
        name: str = "letterbox",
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
        check_pace(concurrency, timeout)
        self.name = name
        self._concurrency = concurrency
        self._progress = progress
        self._pipeline = ServedPipeline(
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

    @classmethod
    def local(
        cls,
        repository: str | Path,
        name: str | None = None,
        *,
        concurrency: int | None = None,
        progress: bool = True,
        bgr: bool = False,
        version: int | None = None,
    ) -> "Client":
        """Runs a repository's own files in this process, with no server.

        `name` may be left out where there is one pipeline. `concurrency` requests share the cores,
        by default one for each; 1 gives a single image all of them.
        """
        connect, ensemble, concurrency = open_local(repository, name, version, concurrency)
        return cls(connect, ensemble, concurrency=concurrency, progress=progress, bgr=bgr)

    @property
    def spec(self) -> dict[str, Any]:
        """The pipeline's resolved spec, in the shape of a spec file."""
        return self._pipeline.latest.spec

    @property
    def version(self) -> int:
        """The pipeline's version that requests go to."""
        return self._pipeline.latest.contract.release or 1

    def close(self) -> None:
        """Ends the connection. The client cannot be used afterwards."""
        self._pipeline.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def preprocess(
        self, images: Images, *, fill: ArrayLike | None = None, size: ArrayLike | None = None
    ) -> list[Preprocessed]:
        """`fill` (R, G, B) and `size` (height, width) take one value, or a row for each image."""
        return all_good(self.iter_preprocess(images, fill=fill, size=size))

    def detect(
        self,
        images: Images,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        fill: ArrayLike | None = None,
        size: ArrayLike | None = None,
    ) -> list[Detections]:
        """Boxes in each image's own pixels. The thresholds replace the spec's for this call."""
        return all_good(
            self.iter_detect(
                images,
                score_threshold=score_threshold,
                iou_threshold=iou_threshold,
                fill=fill,
                size=size,
            )
        )

    def classify(self, images: Images) -> list[Classification]:
        """Each image's best classes."""
        return all_good(self.iter_classify(images))

    def embed(self, images: Images, *, normalize: bool = False) -> np.ndarray:
        """float32 [N, D]. With `normalize`, each row has a length of 1."""
        return as_rows(all_good(self.iter_embed(images, normalize=normalize)))

    def segment(self, images: Images) -> list[ClassMap]:
        """A class for each pixel of each image."""
        return all_good(self.iter_segment(images))

    def depth(self, images: Images) -> list[DepthMap]:
        """A depth for each pixel of each image."""
        return all_good(self.iter_depth(images))

    def read(self, images: Images) -> list[Text]:
        """Each image's lines of text."""
        return all_good(self.iter_read(images))

    def pose(self, images: Images) -> list[Pose]:
        """The keypoints of the one object that each image shows."""
        return all_good(self.iter_pose(images))

    def iter_preprocess(
        self, images: Images, *, fill: ArrayLike | None = None, size: ArrayLike | None = None
    ) -> Iterator[Preprocessed | ImageError]:
        """As `preprocess`, one result at a time, with an ImageError for each bad image."""
        given = {"fill": fill, "size": size}
        yield from self._run(lambda served: served.preprocessing(given), images)

    def iter_detect(
        self,
        images: Images,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        fill: ArrayLike | None = None,
        size: ArrayLike | None = None,
    ) -> Iterator[Detections | ImageError]:
        """As `detect`, one result at a time, with an ImageError for each bad image."""
        given = {"score_threshold": score_threshold, "iou_threshold": iou_threshold}
        yield from self._run(
            lambda served: served.detecting({**given, "fill": fill, "size": size}), images
        )

    def iter_classify(self, images: Images) -> Iterator[Classification | ImageError]:
        """As `classify`, one result at a time, with an ImageError for each bad image."""
        yield from self._run(ServedPipeline.classifying, images)

    def iter_embed(
        self, images: Images, *, normalize: bool = False
    ) -> Iterator[np.ndarray | ImageError]:
        """As `embed`, one result at a time, with an ImageError for each bad image."""
        yield from self._run(lambda served: served.embedding(normalize), images)

    def iter_segment(self, images: Images) -> Iterator[ClassMap | ImageError]:
        """As `segment`, one result at a time, with an ImageError for each bad image."""
        yield from self._run(ServedPipeline.segmenting, images)

    def iter_depth(self, images: Images) -> Iterator[DepthMap | ImageError]:
        """As `depth`, one result at a time, with an ImageError for each bad image."""
        yield from self._run(ServedPipeline.measuring_depth, images)

    def iter_read(self, images: Images) -> Iterator[Text | ImageError]:
        """As `read`, one result at a time, with an ImageError for each bad image."""
        yield from self._run(ServedPipeline.reading, images)

    def iter_pose(self, images: Images) -> Iterator[Pose | ImageError]:
        """As `pose`, one result at a time, with an ImageError for each bad image."""
        yield from self._run(ServedPipeline.posing, images)

    def iter_outputs(self, images: Images) -> Iterator[dict[str, np.ndarray] | ImageError]:
        """Each image's output tensors by name, for a model without a decoder."""
        yield from self._run(lambda served: served.outputs({}), images)

    def _run(
        self, job_of: Callable[[ServedPipeline], Job[T]], images: Images
    ) -> Iterator[T | ImageError]:
        return run_job(self._pipeline.following(job_of), images, self._concurrency, self._progress)


def pipeline_of(client: Client) -> ServedPipeline:
    """For this package's own commands."""
    return client._pipeline.latest


def concurrency_of(client: Client) -> int:
    return client._concurrency


def results_of(
    client: Client, job_of: Callable[[ServedPipeline], Job[T]], images: Images
) -> Iterator[T | ImageError]:
    """For this package's own commands."""
    return client._run(job_of, images)


def run_job(
    job: Job[T], images: Images, concurrency: int = 1, progress: bool = False
) -> Iterator[T | ImageError]:
    feed = Feed(job, images, concurrency)
    if feed.is_one_chunk:
        for chunk in _chunks(feed):
            yield from job.send(chunk)
        return
    with feed.progress_bar(progress) as bar:
        for results in _in_order(job, feed, concurrency):
            bar.update(len(results))
            yield from results


def _chunks(feed: Feed) -> Iterator[list[Item]]:
    feed.asking()
    for image in feed.source:
        yield from feed.add(image)
        feed.asking()
    yield from feed.end()


def _in_order(job: Job[T], feed: Feed, concurrency: int) -> Iterator[list[T | ImageError]]:
    if concurrency == 1:
        yield from map(job.send, _chunks(feed))
        return
    pool = ThreadPoolExecutor(concurrency)
    # Bounded, so that memory does not grow with the number of images.
    pending: deque[Future] = deque()
    try:
        for chunk in _chunks(feed):
            pending.append(pool.submit(job.send, chunk))
            wait([pending[-1]], feed.patience)
            while len(pending) > concurrency or (pending and pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
