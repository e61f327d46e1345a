"""The client of a generated pipeline."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen import tensors
from preproc_gen.client import extras
from preproc_gen.client.batching import Outputs, Sender
from preproc_gen.client.connection import Connection
from preproc_gen.client.folders import find_images
from preproc_gen.client.geometry import Geometry, from_output
from preproc_gen.client.results import Classification, Detections, Preprocessed
from preproc_gen.client.uploads import ImageInput, Uploader
from preproc_gen.errors import ImageError, InputError

Images = ImageInput | Iterable[ImageInput]
T = TypeVar("T")

_PROGRESS_FROM = 16


class Client:
    """Sends paths, folders, bytes and RGB arrays to a pipeline. Threads may share one.

    `preprocess`, `detect` and `classify` return a list in the order of the input, and raise the
    ImageError of the first bad image. Their `iter_` forms yield results as they come, with an
    ImageError in the place of each bad image.

    `url` is HOST:PORT of the gRPC endpoint, or several with commas. `timeout` bounds each request
    and the wait for a server that restarts. `concurrency` is the number of requests in flight.
    Giving any PEM file turns TLS on. The progress bar shows only on a terminal.
    """

    def __init__(
        self,
        url: str = "localhost:8001",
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
    ) -> None:
        if concurrency < 1 or timeout <= 0:
            raise InputError("concurrency must be at least 1, and timeout more than 0.")
        self.name = name
        self._concurrency = concurrency
        self._progress = progress
        self._connection = Connection(
            url, timeout, headers, ssl, root_certificates, private_key, certificate_chain
        )
        try:
            #: The pipeline's resolved spec, in the shape of a spec file.
            self.spec: dict[str, Any] = self._connection.pipeline_spec(name)
            self._ensemble = self._connection.config(name)
        except BaseException:
            self.close()
            raise
        self._uploader = Uploader.for_spec(self.spec)
        self._network = self.spec["model"] or {}

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def preprocess(
        self, images: Images, *, fill: ArrayLike | None = None, size: ArrayLike | None = None
    ) -> list[Preprocessed]:
        """`fill` (R, G, B) and `size` (height, width) take one value, or a row for each image."""
        return _all_good(self.iter_preprocess(images, fill=fill, size=size))

    def detect(
        self,
        images: Images,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        fill: ArrayLike | None = None,
        size: ArrayLike | None = None,
    ) -> list[Detections]:
        return _all_good(
            self.iter_detect(
                images,
                score_threshold=score_threshold,
                iou_threshold=iou_threshold,
                fill=fill,
                size=size,
            )
        )

    def classify(self, images: Images) -> list[Classification]:
        return _all_good(self.iter_classify(images))

    def iter_preprocess(
        self, images: Images, *, fill: ArrayLike | None = None, size: ArrayLike | None = None
    ) -> Iterator[Preprocessed | ImageError]:
        # With a network, the ensemble keeps the pixels to itself.
        model = tensors.preprocess_model(self.name) if self._network else self.name
        for answer in self._stream(model, images, {tensors.FILL: fill, tensors.SIZE: size}):
            if isinstance(answer, ImageError):
                yield answer
            else:
                outputs, geometry = answer
                layout = self.spec["tensor"]["layout"]
                yield Preprocessed(
                    outputs[tensors.PIXELS], geometry, outputs.get(tensors.MASK), layout
                )

    def iter_detect(
        self,
        images: Images,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        fill: ArrayLike | None = None,
        size: ArrayLike | None = None,
    ) -> Iterator[Detections | ImageError]:
        if self._network.get("decoder") in tensors.WITHOUT_BOXES:
            raise InputError(f"'{self.name}' has no detector. Generate it with --model FILE.")
        given = {tensors.SCORE_THRESHOLD: score_threshold, tensors.IOU_THRESHOLD: iou_threshold}
        for answer in self._stream(
            self.name, images, {**given, tensors.FILL: fill, tensors.SIZE: size}
        ):
            if isinstance(answer, ImageError):
                yield answer
            else:
                outputs, geometry = answer
                boxes, scores, classes = (
                    outputs[name][: outputs[tensors.COUNT][0]].copy()
                    for name in (tensors.BOXES, tensors.SCORES, tensors.CLASSES)
                )
                yield Detections(boxes, scores, classes, self._labels(classes), geometry)

    def iter_classify(self, images: Images) -> Iterator[Classification | ImageError]:
        if self._network.get("decoder") != "classifier":
            raise InputError(f"'{self.name}' has no classifier. Generate it with --model FILE.")
        for outputs in self.iter_outputs(images):
            if isinstance(outputs, ImageError):
                yield outputs
            else:
                classes = outputs[tensors.CLASSES]
                yield Classification(outputs[tensors.SCORES], classes, self._labels(classes))

    def iter_outputs(self, images: Images) -> Iterator[dict[str, np.ndarray] | ImageError]:
        """Each image's output tensors by name, for a model without a decoder."""
        for answer in self._stream(self.name, images, {}):
            yield answer if isinstance(answer, ImageError) else answer[0]

    def _labels(self, classes: np.ndarray) -> list[str]:
        names = self._network["labels"] or ()
        return [names[number] if 0 <= number < len(names) else str(number) for number in classes]

    def _stream(
        self, model: str, images: Images, given: Mapping[str, ArrayLike | None]
    ) -> Iterator[tuple[Outputs, Geometry] | ImageError]:
        values = extras.checked(self.spec, given)
        inputs = _expanded(images)
        total = len(inputs) if isinstance(inputs, Sized) else None
        batch_size, exact = max(self._ensemble.max_batch_size, 1), 0
        if self._network and model == self.name:
            exact = max(port["shape"][0] for port in self._network["inputs"])
        if total and exact < 1:
            # Smaller batches, so that a short list still keeps the whole server busy.
            batch_size = min(batch_size, math.ceil(total / self._concurrency))
        split = self._ensemble.max_batch_size > 0 or model != self.name
        sender = Sender(self._connection, self._uploader, model, exact, split)
        answers = sender.stream(extras.items(inputs, values), batch_size, self._concurrency)
        if self._progress and (total is None or total >= _PROGRESS_FROM):
            from tqdm import tqdm

            answers = iter(tqdm(answers, total=total, unit="image", disable=None, delay=0.5))
        for item, answer in answers:
            if isinstance(answer, ImageError):
                yield answer
            else:
                size = item.extras.get(tensors.SIZE)
                yield answer, from_output(answer[tensors.GEOMETRY], self.spec["resize"], size)


def _expanded(images: Images) -> Iterable[ImageInput]:
    """One image as a list of one, and each folder as the images in it."""
    single = isinstance(images, str | os.PathLike | bytes | bytearray | memoryview)
    if (
        single
        or not isinstance(images, Iterable)
        or (isinstance(images, np.ndarray) and images.ndim < 4)
    ):
        images = [images]  # type: ignore[list-item]
    many: Iterable[Any] = images
    found = (
        each
        for image in many
        for each in (find_images([image]) if isinstance(image, str | os.PathLike) else [image])
    )
    return list(found) if isinstance(many, Sized) else found


def _all_good(results: Iterable[T | ImageError]) -> list[T]:
    good = []
    for result in results:
        if isinstance(result, ImageError):
            raise result
        good.append(result)
    return good
