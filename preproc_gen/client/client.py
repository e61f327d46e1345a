"""This module defines the blocking client of a generated pipeline."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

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
from preproc_gen.client.core import ServedPipeline, results_or_raise, stack_vectors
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


class Client(BaseClient):
    """Sends images to a pipeline on a Triton server, and returns their results.

    An image is a path, bytes, an open file, a NumPy array, a PyTorch tensor or a Pillow image. A
    folder stands for all the images in it. Threads may share a client. The client follows the
    pipeline when a new version is deployed, unless `version` pins one.

    Args:
        url: HOST:PORT for gRPC, or http://HOST:PORT for HTTP. Separate replicas with commas.
        name: The pipeline. The default is the server's only pipeline or, if it has several, the
            one named "letterbox".
        timeout: The seconds that one request may take, including waiting for a busy or
            restarting server.
        concurrency: How many requests one call keeps in flight.
        progress: Show a progress bar on a terminal.
        headers: Headers to send with every request, such as a token.
        ssl: Use TLS. Giving any of the three PEM files also turns it on.
        root_certificates: A PEM file of the certificates to trust.
        private_key: A PEM file with the client's key, for mutual TLS.
        certificate_chain: A PEM file with the client's certificates, for mutual TLS.
        bgr: Arrays are in OpenCV's channel order, and not RGB.
        version: Always use this version of the pipeline.

    Raises:
        ServerError: No Triton responds at `url`, or the pipeline is not ready there.
        InputError: An argument is wrong, or the server has several pipelines and none was named.

    Example:
        with Client("localhost:8001") as client:
            for result in client.iter_detect("photos/"):
                print(result if isinstance(result, ImageError) else result.labels)
    """

    def _set_up(self) -> None:
        self._pipeline = self._connect()

    def _latest(self) -> ServedPipeline:
        return self._pipeline.latest

    def close(self) -> None:
        """Close the connection, or unload a local client's networks. This ends its use."""
        self._pipeline.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def preprocess(
        self, images: Images, *, fill: ArrayLike | None = None, size: ArrayLike | None = None
    ) -> list[Preprocessed]:
        """Return the tensors that the network would receive.

        Args:
            images: One image, a folder, or an iterable of them. See `Client`.
            fill: The padding's colour as (R, G, B), or one such row for each image. The pipeline
                must have been generated with `per_request: fill`.
            size: The canvas as (height, width), or one such row for each image. The pipeline must
                have been generated with `per_request: size`.

        Returns:
            One `Preprocessed` for each image, in input order.

        Raises:
            ImageError: An image is bad. Use `iter_preprocess` to continue past it.
            InputError: The pipeline does not accept `fill` or `size`, or the value is out of range.
            ServerError: The server failed, or did not respond within the timeout.

        Example:
            (result,) = client.preprocess("photo.jpg")
            print(result.pixels.shape, result.geometry.ratio)
        """
        return results_or_raise(self._run(preprocess_job(fill, size), images))

    def detect(
        self,
        images: Images,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        fill: ArrayLike | None = None,
        size: ArrayLike | None = None,
    ) -> list[Detections]:
        """Detect objects in one or more images.

        Args:
            images: One image, a folder, or an iterable of them. See `Client`.
            score_threshold: Keep only boxes that score higher. The default is the pipeline's.
            iou_threshold: NMS drops a box that overlaps a better one by more than this. The default
                is the pipeline's.
            fill: See `preprocess`.
            size: See `preprocess`.

        Returns:
            One `Detections` for each image, in input order. Boxes are xyxy in source pixels.

        Raises:
            ImageError: An image is bad. Use `iter_detect` to continue past it.
            InputError: The pipeline has no detector, or an argument is out of range.
            ServerError: The server failed, or did not respond within the timeout.

        Example:
            (detections,) = client.detect("photo.jpg", score_threshold=0.5)
            print(detections.labels, detections.boxes)
        """
        return results_or_raise(
            self._run(detect_job(score_threshold, iou_threshold, fill, size), images)
        )

    def classify(self, images: Images) -> list[Classification]:
        """Find the most probable classes of one or more images.

        Args:
            images: One image, a folder, or an iterable of them. See `Client`.

        Returns:
            One `Classification` for each image, in input order.

        Raises:
            ImageError: An image is bad. Use `iter_classify` to continue past it.
            InputError: The pipeline has no classifier.
            ServerError: The server failed, or did not respond within the timeout.

        Example:
            (top,) = client.classify("photo.jpg")
            print(top.labels[0], top.scores[0])
        """
        return results_or_raise(self._run(ServedPipeline.classification_job, images))

    def embed(self, images: Images, *, normalize: bool = False) -> np.ndarray:
        """Compute an embedding for each image.

        Args:
            images: One image, a folder, or an iterable of them. See `Client`.
            normalize: Scale each embedding to an L2 norm of 1.

        Returns:
            A float32 array of shape [images, dimensions], in input order.

        Raises:
            ImageError: An image is bad. Use `iter_embed` to continue past it.
            InputError: The pipeline has no embedding model.
            ServerError: The server failed, or did not respond within the timeout.

        Example:
            vectors = client.embed("photos/", normalize=True)
            similarities = vectors @ vectors.T
        """
        return stack_vectors(results_or_raise(self._run(embed_job(normalize), images)))

    def segment(self, images: Images) -> list[ClassMap]:
        """Assign a class to each pixel of one or more images.

        Args:
            images: One image, a folder, or an iterable of them. See `Client`.

        Returns:
            One `ClassMap` for each image, in input order and at the image's own size.

        Raises:
            ImageError: An image is bad. Use `iter_segment` to continue past it.
            InputError: The pipeline has no semantic segmentation model.
            ServerError: The server failed, or did not respond within the timeout.

        Example:
            (class_map,) = client.segment("street.jpg")
            print(class_map.labels[class_map.classes[0, 0]])
        """
        return results_or_raise(self._run(ServedPipeline.segmentation_job, images))

    def depth(self, images: Images) -> list[DepthMap]:
        """Estimate the depth of each pixel of one or more images.

        Args:
            images: One image, a folder, or an iterable of them. See `Client`.

        Returns:
            One `DepthMap` for each image, in input order and at the image's own size.

        Raises:
            ImageError: An image is bad. Use `iter_depth` to continue past it.
            InputError: The pipeline has no depth model.
            ServerError: The server failed, or did not respond within the timeout.

        Example:
            (depth_map,) = client.depth("room.jpg")
            print(depth_map.values.max())
        """
        return results_or_raise(self._run(ServedPipeline.depth_job, images))

    def read(self, images: Images) -> list[Text]:
        """Read the text in one or more images.

        Args:
            images: One image, a folder, or an iterable of them. See `Client`.

        Returns:
            One `Text` for each image, in input order, with its lines in reading order.

        Raises:
            ImageError: An image is bad. Use `iter_read` to continue past it.
            InputError: The pipeline has no text recogniser.
            ServerError: The server failed, or did not respond within the timeout.

        Example:
            (page,) = client.read("page.png")
            print(*page.texts)
        """
        return results_or_raise(self._run(ServedPipeline.text_job, images))

    def pose(self, images: Images) -> list[Pose]:
        """Find the keypoints of the single object that each image shows.

        Args:
            images: One image, a folder, or an iterable of them. See `Client`.

        Returns:
            One `Pose` for each image, in input order.

        Raises:
            ImageError: An image is bad. Use `iter_pose` to continue past it.
            InputError: The pipeline has no top-down pose model.
            ServerError: The server failed, or did not respond within the timeout.

        Example:
            (person,) = client.pose("person.jpg")
            print(person.keypoints[:, :2])
        """
        return results_or_raise(self._run(ServedPipeline.pose_job, images))

    def iter_preprocess(
        self, images: Images, *, fill: ArrayLike | None = None, size: ArrayLike | None = None
    ) -> Iterator[Preprocessed | ImageError]:
        """Yield the results of `preprocess` one by one, with an ImageError for each bad image."""
        yield from self._run(preprocess_job(fill, size), images)

    def iter_detect(
        self,
        images: Images,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        fill: ArrayLike | None = None,
        size: ArrayLike | None = None,
    ) -> Iterator[Detections | ImageError]:
        """Yield the results of `detect` one by one, with an ImageError for each bad image."""
        yield from self._run(detect_job(score_threshold, iou_threshold, fill, size), images)

    def iter_classify(self, images: Images) -> Iterator[Classification | ImageError]:
        """Yield the results of `classify` one by one, with an ImageError for each bad image."""
        yield from self._run(ServedPipeline.classification_job, images)

    def iter_embed(
        self, images: Images, *, normalize: bool = False
    ) -> Iterator[np.ndarray | ImageError]:
        """Yield the results of `embed` one by one, with an ImageError for each bad image."""
        yield from self._run(embed_job(normalize), images)

    def iter_segment(self, images: Images) -> Iterator[ClassMap | ImageError]:
        """Yield the results of `segment` one by one, with an ImageError for each bad image."""
        yield from self._run(ServedPipeline.segmentation_job, images)

    def iter_depth(self, images: Images) -> Iterator[DepthMap | ImageError]:
        """Yield the results of `depth` one by one, with an ImageError for each bad image."""
        yield from self._run(ServedPipeline.depth_job, images)

    def iter_read(self, images: Images) -> Iterator[Text | ImageError]:
        """Yield the results of `read` one by one, with an ImageError for each bad image."""
        yield from self._run(ServedPipeline.text_job, images)

    def iter_pose(self, images: Images) -> Iterator[Pose | ImageError]:
        """Yield the results of `pose` one by one, with an ImageError for each bad image."""
        yield from self._run(ServedPipeline.pose_job, images)

    def iter_outputs(self, images: Images) -> Iterator[dict[str, np.ndarray] | ImageError]:
        """Yield each image's raw output tensors by name, or an ImageError for a bad image."""
        yield from self._run(outputs_job, images)

    def _run(self, make_job: JobFactory[T], images: Images) -> Iterator[T | ImageError]:
        job = self._pipeline.job_that_follows_deploys(make_job)
        return run_job(job, images, self._concurrency, self._progress)


# The next three functions are for this package's own commands, and are not part of the SDK.


def pipeline_of(client: Client) -> ServedPipeline:
    """Return the pipeline that the client's requests go to."""
    return client._latest()


def concurrency_of(client: Client) -> int:
    """Return how many requests the client keeps in flight."""
    return client._concurrency


def results_of(client: Client, make_job: JobFactory[T], images: Images) -> Iterator[T | ImageError]:
    """Run any job on the client's pipeline, as its `iter_` methods do."""
    return client._run(make_job, images)


def run_job(
    job: Job[T], images: Images, concurrency: int = 1, progress: bool = False
) -> Iterator[T | ImageError]:
    """Yield each image's result, or its error, in input order."""
    feed = Feed(job, images, concurrency)
    if feed.is_one_chunk:
        # A single request needs neither threads nor a progress bar.
        for chunk in _chunks(feed):
            yield from job.send(chunk)
        return
    with feed.progress_bar(progress) as bar:
        for results in _send_in_order(job, feed, concurrency):
            bar.update(len(results))
            yield from results


def _chunks(feed: Feed) -> Iterator[list[Item]]:
    """Read the caller's images, and yield them in chunks, each of which can share a request."""
    feed.start_read_timer()
    for image in feed.source:
        yield from feed.add(image)
        feed.start_read_timer()
    yield from feed.end()


def _send_in_order(job: Job[T], feed: Feed, concurrency: int) -> Iterator[list[T | ImageError]]:
    """Send the chunks on threads, and yield their results in input order."""
    if concurrency == 1:
        yield from map(job.send, _chunks(feed))
        return
    pool = ThreadPoolExecutor(concurrency)
    # The queue is bounded, so that memory does not grow with the number of images.
    pending: deque[Future] = deque()
    try:
        for chunk in _chunks(feed):
            pending.append(pool.submit(job.send, chunk))
            wait([pending[-1]], feed.seconds_to_wait_for_result)
            # Yield the results that are ready. If too many are pending, block on the oldest.
            while len(pending) > concurrency or (pending and pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
