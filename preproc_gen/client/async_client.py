"""The same client, for asyncio."""

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Mapping,
)
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen.client.connection import Connect, closed_error
from preproc_gen.client.core import ServedPipeline, as_rows, check_pace, good, open_local
from preproc_gen.client.feed import Feed, Images
from preproc_gen.client.job import Item, Job
from preproc_gen.client.uploads import ImageInput
from preproc_gen.protocol.errors import ImageError, InputError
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
AsyncImages = Images | AsyncIterable[ImageInput]

_END = object()


class AsyncClient:
    """Client's arguments and methods: await the lists, and `async for` over the `iter_` forms.

    It also takes async iterables, and connects on entry or first use. Reading, converting and
    sending happen on threads, so the event loop never waits. `concurrency` bounds the requests of
    all tasks together.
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
        self._connect = partial(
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
        self._pipeline: ServedPipeline | None = None
        self._connecting = asyncio.Lock()
        # By process, as a fork has none of its parent's threads.
        self._pools: dict[int, ThreadPoolExecutor] = defaultdict(
            partial(ThreadPoolExecutor, concurrency)
        )
        self._is_closed = False

    @property
    def _pool(self) -> ThreadPoolExecutor:
        if self._is_closed:
            raise closed_error()
        return self._pools[os.getpid()]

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
    ) -> "AsyncClient":
        """Runs a repository's own files in this process, with no server.

        `name` may be left out where there is one pipeline. `concurrency` requests share the cores,
        by default one for each; 1 gives a single image all of them.
        """
        connect, ensemble, concurrency = open_local(repository, name, version, concurrency)
        return cls(connect, ensemble, concurrency=concurrency, progress=progress, bgr=bgr)

    @property
    def spec(self) -> dict[str, Any]:
        """The pipeline's resolved spec, in the shape of a spec file."""
        return self._latest().spec

    @property
    def version(self) -> int:
        """The pipeline's version that requests go to."""
        return self._latest().contract.release or 1

    def _latest(self) -> ServedPipeline:
        if self._pipeline is None:
            raise InputError("The client has not connected yet. Use it in `async with`.")
        return self._pipeline.latest

    async def close(self) -> None:
        """Ends the connection. The client cannot be used afterwards."""
        self._is_closed = True
        self._pools[os.getpid()].shutdown(wait=False, cancel_futures=True)
        if self._pipeline:
            await asyncio.to_thread(self._pipeline.close)

    async def __aenter__(self) -> "AsyncClient":
        await self._connected()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def preprocess(
        self, images: AsyncImages, *, fill: ArrayLike | None = None, size: ArrayLike | None = None
    ) -> list[Preprocessed]:
        """What the network receives. `fill` and `size` take one value, or one for each image."""
        return await _all_good(self.iter_preprocess(images, fill=fill, size=size))

    async def detect(
        self,
        images: AsyncImages,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        fill: ArrayLike | None = None,
        size: ArrayLike | None = None,
    ) -> list[Detections]:
        """Boxes in each image's own pixels. The thresholds replace the spec's for this call."""
        return await _all_good(
            self.iter_detect(
                images,
                score_threshold=score_threshold,
                iou_threshold=iou_threshold,
                fill=fill,
                size=size,
            )
        )

    async def classify(self, images: AsyncImages) -> list[Classification]:
        """Each image's best classes."""
        return await _all_good(self.iter_classify(images))

    async def embed(self, images: AsyncImages, *, normalize: bool = False) -> np.ndarray:
        """float32 [N, D]. With `normalize`, each row has a length of 1."""
        return as_rows(await _all_good(self.iter_embed(images, normalize=normalize)))

    async def segment(self, images: AsyncImages) -> list[ClassMap]:
        """A class for each pixel of each image."""
        return await _all_good(self.iter_segment(images))

    async def depth(self, images: AsyncImages) -> list[DepthMap]:
        """A depth for each pixel of each image."""
        return await _all_good(self.iter_depth(images))

    async def read(self, images: AsyncImages) -> list[Text]:
        """Each image's lines of text."""
        return await _all_good(self.iter_read(images))

    async def pose(self, images: AsyncImages) -> list[Pose]:
        """The keypoints of the one object that each image shows."""
        return await _all_good(self.iter_pose(images))

    def iter_preprocess(
        self, images: AsyncImages, *, fill: ArrayLike | None = None, size: ArrayLike | None = None
    ) -> AsyncGenerator[Preprocessed | ImageError, None]:
        """As `preprocess`, one result at a time, with an ImageError for each bad image."""
        return self._run(lambda served: served.preprocessing({"fill": fill, "size": size}), images)

    def iter_detect(
        self,
        images: AsyncImages,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        fill: ArrayLike | None = None,
        size: ArrayLike | None = None,
    ) -> AsyncGenerator[Detections | ImageError, None]:
        """As `detect`, one result at a time, with an ImageError for each bad image."""
        thresholds = {"score_threshold": score_threshold, "iou_threshold": iou_threshold}
        given = {**thresholds, "fill": fill, "size": size}
        return self._run(lambda served: served.detecting(given), images)

    def iter_classify(
        self, images: AsyncImages
    ) -> AsyncGenerator[Classification | ImageError, None]:
        """As `classify`, one result at a time, with an ImageError for each bad image."""
        return self._run(ServedPipeline.classifying, images)

    def iter_embed(
        self, images: AsyncImages, *, normalize: bool = False
    ) -> AsyncGenerator[np.ndarray | ImageError, None]:
        """As `embed`, one result at a time, with an ImageError for each bad image."""
        return self._run(lambda served: served.embedding(normalize), images)

    def iter_segment(self, images: AsyncImages) -> AsyncGenerator[ClassMap | ImageError, None]:
        """As `segment`, one result at a time, with an ImageError for each bad image."""
        return self._run(ServedPipeline.segmenting, images)

    def iter_depth(self, images: AsyncImages) -> AsyncGenerator[DepthMap | ImageError, None]:
        """As `depth`, one result at a time, with an ImageError for each bad image."""
        return self._run(ServedPipeline.measuring_depth, images)

    def iter_read(self, images: AsyncImages) -> AsyncGenerator[Text | ImageError, None]:
        """As `read`, one result at a time, with an ImageError for each bad image."""
        return self._run(ServedPipeline.reading, images)

    def iter_pose(self, images: AsyncImages) -> AsyncGenerator[Pose | ImageError, None]:
        """As `pose`, one result at a time, with an ImageError for each bad image."""
        return self._run(ServedPipeline.posing, images)

    def iter_outputs(
        self, images: AsyncImages
    ) -> AsyncGenerator[dict[str, np.ndarray] | ImageError, None]:
        """Each image's output tensors by name, for a model without a decoder."""
        return self._run(lambda served: served.outputs({}), images)

    async def _connected(self) -> ServedPipeline:
        if self._is_closed:
            raise closed_error()
        async with self._connecting:
            if self._pipeline is None:
                self._pipeline = await asyncio.to_thread(self._connect)
        return self._pipeline

    async def _run(
        self, job_of: Callable[[ServedPipeline], Job[T]], images: AsyncImages
    ) -> AsyncGenerator[T | ImageError, None]:
        job = await asyncio.to_thread((await self._connected()).following, job_of)
        feed = await asyncio.to_thread(Feed, job, images, self._concurrency)
        with feed.progress_bar(self._progress) as bar:
            async with aclosing(self._in_order(job, feed)) as chunks:
                async for results in chunks:
                    bar.update(len(results))
                    for result in results:
                        yield result

    async def _in_order(
        self, job: Job[T], feed: Feed
    ) -> AsyncGenerator[list[T | ImageError], None]:
        pending: deque[Future] = deque()
        try:
            async for chunk in _chunks(feed):
                pending.append(self._pool.submit(job.send, chunk))
                if feed.patience != 0:
                    await asyncio.to_thread(wait, [pending[-1]], feed.patience)
                while len(pending) > self._concurrency or (pending and pending[0].done()):
                    yield await asyncio.wrap_future(pending.popleft())
            while pending:
                yield await asyncio.wrap_future(pending.popleft())
        finally:
            for future in pending:
                future.cancel()


async def _chunks(feed: Feed) -> AsyncIterator[list[Item]]:
    source = feed.source if isinstance(feed.source, AsyncIterable) else _off_the_loop(feed.source)
    feed.asking()
    async for image in source:
        for chunk in await asyncio.to_thread(feed.add, image):
            yield chunk
        feed.asking()
    for chunk in feed.end():
        yield chunk


async def _off_the_loop(images: Iterable[Any]) -> AsyncIterator[Any]:
    remaining = iter(images)
    while (image := await asyncio.to_thread(next, remaining, _END)) is not _END:
        yield image


async def _all_good(results: AsyncGenerator[T | ImageError, None]) -> list[T]:
    async with aclosing(results):
        return [good(result) async for result in results]
