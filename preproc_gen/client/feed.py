"""What a caller passes, as the chunks of a job."""

import math
import os
import time
from collections.abc import AsyncIterable, Iterable, Sized
from typing import Any

import numpy as np

from preproc_gen.client import uploads
from preproc_gen.client.arrays import Form, is_tensor
from preproc_gen.client.folders import find_images
from preproc_gen.client.job import Item, Job
from preproc_gen.client.live import Latest
from preproc_gen.client.uploads import ImageInput
from preproc_gen.runtime.refusals import Refused

Images = ImageInput | Iterable[ImageInput]

_PROGRESS_FROM = 16
# The images of a slower source are sent as they come, without waiting to fill a batch.
_SLOW_SOURCE_SECONDS = 0.003


def _is_one(images: Any, form: Form) -> bool:
    if isinstance(images, np.ndarray) or is_tensor(images):
        return images.ndim != form.rank + 1
    if isinstance(images, str | bytes | bytearray | memoryview) or uploads.is_file_object(images):
        return True
    return not isinstance(images, Iterable | AsyncIterable)


class Feed:
    """Give `add` each member of `source`, then call `end`. Both return the chunks to send."""

    def __init__(self, job: Job, images: Any, concurrency: int) -> None:
        self._job = job
        self.source = [images] if _is_one(images, job.uploader.form) else images
        # Anything else may fill one buffer, or write one file, again for each image.
        self._at_rest = isinstance(self.source, list | tuple | np.ndarray)
        if self._at_rest:
            self.source = [each for image in self.source for each in self._expanded(image)]
            job.options.check_count(len(self.source))
        self._total = len(self.source) if isinstance(self.source, Sized) else None
        self._chunk_size = job.contract.batch_size if job.contract.batched_outputs else 1
        if self._total and not job.contract.exact_batch:
            # Smaller batches, so that a short list still keeps the whole server busy.
            self._chunk_size = min(self._chunk_size, math.ceil(self._total / concurrency))
        self._is_live = isinstance(self.source, Latest)
        # How long the source took to give its last image, and since when it has been waited for.
        self._pause, self._asked = 0.0, time.monotonic()
        self._count = 0
        self._waiting: list[Item] = []

    @property
    def is_one_chunk(self) -> bool:
        return self._at_rest and len(self.source) <= self._chunk_size

    @property
    def patience(self) -> float | None:
        """How long to wait for a result before asking the source for more.

        No longer than the source itself takes, so a slow one never holds a finished result back.
        """
        return None if self._is_live else self._pause

    def asking(self) -> None:
        """Call this before each wait for the source."""
        self._asked = time.monotonic()

    def _expanded(self, image: Any) -> list[Any]:
        arrays = self._job.uploader.takes_arrays
        return [*find_images([image], arrays)] if isinstance(image, str | os.PathLike) else [image]

    def add(self, given: Any) -> list[list[Item]]:
        self._pause = 0 if self._at_rest else time.monotonic() - self._asked
        is_slow = self._is_live or self._pause > _SLOW_SOURCE_SECONDS
        chunks = []
        for image in [given] if self._at_rest else self._expanded(given):
            source = uploads.describe(image, self._count)
            try:
                held = image if self._at_rest else self._job.uploader.snapshot(image)
            except Refused as reason:
                held = reason
            self._waiting.append(
                Item(self._count, source, held, self._job.options.of_image(self._count))
            )
            self._count += 1
            if is_slow or len(self._waiting) == self._chunk_size:
                chunks.append(self._waiting)
                self._waiting = []
        return chunks

    def end(self) -> list[list[Item]]:
        self._job.options.check_count(self._count)
        return [self._waiting] if self._waiting else []

    def progress_bar(self, wanted: bool) -> Any:
        from tqdm import tqdm

        shown = wanted and (self._total is None or self._total >= _PROGRESS_FROM)
        return tqdm(total=self._total, unit="image", disable=None if shown else True, delay=0.5)
