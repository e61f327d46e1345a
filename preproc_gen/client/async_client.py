"""This module defines the client for asyncio."""

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Iterable,
)
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen.client.base import (
    BaseClient,
    JobFactory,
    detect_job,
    embed_job,
    outputs_job,
    preprocess_job,
)
from preproc_gen.client.connection import closed_error
from preproc_gen.client.core import ServedPipeline, result_or_raise, stack_vectors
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

_END_OF_IMAGES = object()


class AsyncClient(BaseClient):
    """Offers the arguments and methods of `Client` to asyncio programs.

    Await the methods that return lists, and use `async for` over the `iter_` methods. Each method
    also accepts an async iterable of images. The client connects when its `async with` block is
    entered, or on first use. It reads, converts and sends images on threads, so it never blocks the
    event loop. `concurrency` limits the requests of all tasks together.

    Example:
        async with AsyncClient("localhost:8001") as client:
            (detections,) = await client.detect("photo.jpg")
    """

    def _set_up(self) -> None:
        self._pipeline: ServedPipeline | None = None
        self._connecting = asyncio.Lock()
        # Each process has its own pool, because a forked process has none of its parent's threads.
        self._pools: dict[int, ThreadPoolExecutor] = defaultdict(
            partial(ThreadPoolExecutor, self._concurrency)
        )
        self._is_closed = False

    @property
    def _pool(self) -> ThreadPoolExecutor:
        if self._is_closed:
            raise closed_error()
        return self._pools[os.getpid()]

    def _latest(self) -> ServedPipeline:
        if self._pipeline is None:
            raise InputError("The client has not connected yet. Use it in an `async with` block.")
        return self._pipeline.latest

    async def close(self) -> None:
        """Close the connection, or unload a local client's networks. This ends its use."""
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
        """Return the tensors that the network would receive. See `Client.preprocess`."""
        return await _all_good(self._run(preprocess_job(fill, size), images))

    async def detect(
        self,
        images: AsyncImages,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        fill: ArrayLike | None = None,
        size: ArrayLike | None = None,
    ) -> list[Detections]:
        """Detect objects in one or more images. See `Client.detect`."""
        return await _all_good(
            self._run(detect_job(score_threshold, iou_threshold, fill, size), images)
        )

    async def classify(self, images: AsyncImages) -> list[Classification]:
        """Find the most probable classes of one or more images. See `Client.classify`."""
        return await _all_good(self._run(ServedPipeline.classification_job, images))

    async def embed(self, images: AsyncImages, *, normalize: bool = False) -> np.ndarray:
        """Compute an embedding for each image. See `Client.embed`."""
        return stack_vectors(await _all_good(self._run(embed_job(normalize), images)))

    async def segment(self, images: AsyncImages) -> list[ClassMap]:
        """Assign a class to each pixel of one or more images. See `Client.segment`."""
        return await _all_good(self._run(ServedPipeline.segmentation_job, images))

    async def depth(self, images: AsyncImages) -> list[DepthMap]:
        """Estimate the depth of each pixel of one or more images. See `Client.depth`."""
        return await _all_good(self._run(ServedPipeline.depth_job, images))

    async def read(self, images: AsyncImages) -> list[Text]:
        """Read the text in one or more images. See `Client.read`."""
        return await _all_good(self._run(ServedPipeline.text_job, images))

    async def pose(self, images: AsyncImages) -> list[Pose]:
        """Find the keypoints of the single object that each image shows. See `Client.pose`."""
        return await _all_good(self._run(ServedPipeline.pose_job, images))

    def iter_preprocess(
        self, images: AsyncImages, *, fill: ArrayLike | None = None, size: ArrayLike | None = None
    ) -> AsyncGenerator[Preprocessed | ImageError, None]:
        """Yield the results of `preprocess` one by one, with an ImageError for each bad image."""
        return self._run(preprocess_job(fill, size), images)

    def iter_detect(
        self,
        images: AsyncImages,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        fill: ArrayLike | None = None,
        size: ArrayLike | None = None,
    ) -> AsyncGenerator[Detections | ImageError, None]:
        """Yield the results of `detect` one by one, with an ImageError for each bad image."""
        return self._run(detect_job(score_threshold, iou_threshold, fill, size), images)

    def iter_classify(
        self, images: AsyncImages
    ) -> AsyncGenerator[Classification | ImageError, None]:
        """Yield the results of `classify` one by one, with an ImageError for each bad image."""
        return self._run(ServedPipeline.classification_job, images)

    def iter_embed(
        self, images: AsyncImages, *, normalize: bool = False
    ) -> AsyncGenerator[np.ndarray | ImageError, None]:
        """Yield the results of `embed` one by one, with an ImageError for each bad image."""
        return self._run(embed_job(normalize), images)

    def iter_segment(self, images: AsyncImages) -> AsyncGenerator[ClassMap | ImageError, None]:
        """Yield the results of `segment` one by one, with an ImageError for each bad image."""
        return self._run(ServedPipeline.segmentation_job, images)

    def iter_depth(self, images: AsyncImages) -> AsyncGenerator[DepthMap | ImageError, None]:
        """Yield the results of `depth` one by one, with an ImageError for each bad image."""
        return self._run(ServedPipeline.depth_job, images)

    def iter_read(self, images: AsyncImages) -> AsyncGenerator[Text | ImageError, None]:
        """Yield the results of `read` one by one, with an ImageError for each bad image."""
        return self._run(ServedPipeline.text_job, images)

    def iter_pose(self, images: AsyncImages) -> AsyncGenerator[Pose | ImageError, None]:
        """Yield the results of `pose` one by one, with an ImageError for each bad image."""
        return self._run(ServedPipeline.pose_job, images)

    def iter_outputs(
        self, images: AsyncImages
    ) -> AsyncGenerator[dict[str, np.ndarray] | ImageError, None]:
        """Yield each image's raw output tensors by name, or an ImageError for a bad image."""
        return self._run(outputs_job, images)

    async def _connected(self) -> ServedPipeline:
        """Connect, if this is the first use, and return the pipeline."""
        if self._is_closed:
            raise closed_error()
        async with self._connecting:
            if self._pipeline is None:
                self._pipeline = await asyncio.to_thread(self._connect)
        return self._pipeline

    async def _run(
        self, make_job: JobFactory[T], images: AsyncImages
    ) -> AsyncGenerator[T | ImageError, None]:
        pipeline = await self._connected()
        job = await asyncio.to_thread(pipeline.job_that_follows_deploys, make_job)
        feed = await asyncio.to_thread(Feed, job, images, self._concurrency)
        with feed.progress_bar(self._progress) as bar:
            async with aclosing(self._send_in_order(job, feed)) as chunks:
                async for results in chunks:
                    bar.update(len(results))
                    for result in results:
                        yield result

    async def _send_in_order(
        self, job: Job[T], feed: Feed
    ) -> AsyncGenerator[list[T | ImageError], None]:
        """Send the chunks on threads, and yield their results in input order."""
        pending: deque[Future] = deque()
        try:
            async for chunk in _chunks(feed):
                pending.append(self._pool.submit(job.send, chunk))
                if feed.seconds_to_wait_for_result != 0:
                    await asyncio.to_thread(wait, [pending[-1]], feed.seconds_to_wait_for_result)
                # Yield the results that are ready. If too many are pending, await the oldest.
                while len(pending) > self._concurrency or (pending and pending[0].done()):
                    yield await asyncio.wrap_future(pending.popleft())
            while pending:
                yield await asyncio.wrap_future(pending.popleft())
        finally:
            for future in pending:
                future.cancel()


async def _chunks(feed: Feed) -> AsyncIterator[list[Item]]:
    """Read the caller's images, and yield them in chunks, each of which can share a request."""
    source: Any = feed.source
    if not isinstance(source, AsyncIterable):
        source = _read_on_a_thread(source)
    feed.start_read_timer()
    async for image in source:
        for chunk in await asyncio.to_thread(feed.add, image):
            yield chunk
        feed.start_read_timer()
    for chunk in feed.end():
        yield chunk


async def _read_on_a_thread(images: Iterable[Any]) -> AsyncIterator[Any]:
    """Yield from an ordinary iterable, which may block, without blocking the event loop."""
    remaining = iter(images)
    while (image := await asyncio.to_thread(next, remaining, _END_OF_IMAGES)) is not _END_OF_IMAGES:
        yield image


async def _all_good(results: AsyncGenerator[T | ImageError, None]) -> list[T]:
    """Return every image's result, or raise the first image's error."""
    async with aclosing(results):
        return [result_or_raise(result) async for result in results]
