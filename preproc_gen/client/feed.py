"""This module groups a caller's images into chunks, each of which can share a request."""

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

_FEWEST_IMAGES_FOR_PROGRESS = 16
# If a source, such as a video decoder, needs longer than this for an image, each image is sent at
# once. Waiting to fill a batch would take more time than a request does.
_SLOW_SOURCE_SECONDS = 0.003


def _is_single_image(images: Any, form: Form) -> bool:
    """Return whether the caller passed one image, and not a collection of images."""
    if isinstance(images, np.ndarray) or is_tensor(images):
        has_batch_axis = images.ndim == form.rank + 1
        return not has_batch_axis
    if isinstance(images, str | bytes | bytearray | memoryview) or uploads.is_file_object(images):
        return True
    return not isinstance(images, Iterable | AsyncIterable)


class Feed:
    """Turns the images of one call into chunks. A chunk is a list of up to one batch of images.

    The blocking and the asyncio client each iterate over `source` in their own way. They pass each
    image to `add`, and call `end` after the last. Both methods return the chunks that are ready.
    """

    def __init__(self, job: Job, images: Any, concurrency: int) -> None:
        self._job = job
        self.source = [images] if _is_single_image(images, job.uploader.form) else images
        # A generator may reuse one buffer or one file for all its images, so `add` copies each
        # image that it yields. The images of a list, a tuple or an array need no copy.
        self._is_list_or_array = isinstance(self.source, list | tuple | np.ndarray)
        if self._is_list_or_array:
            self.source = [image for entry in self.source for image in self._expand(entry)]
            job.options.check_count(len(self.source))
        self._total = len(self.source) if isinstance(self.source, Sized) else None
        self._chunk_size = job.contract.batch_size if job.contract.batched_outputs else 1
        if self._total and not job.contract.exact_batch:
            # Smaller batches let a short list keep the whole server busy.
            self._chunk_size = min(self._chunk_size, math.ceil(self._total / concurrency))
        self._is_live = isinstance(self.source, Latest)
        # How long the source took to produce its last image.
        self._source_seconds = 0.0
        self._read_started_at = time.monotonic()
        self._count = 0
        self._chunk: list[Item] = []

    @property
    def is_one_chunk(self) -> bool:
        """Return whether all the images are known to fit in one chunk."""
        return self._is_list_or_array and len(self.source) <= self._chunk_size

    @property
    def seconds_to_wait_for_result(self) -> float | None:
        """Return how long to wait for a result before reading the next image.

        The wait is as long as the source takes for an image. So a slow source does not hold back
        a result that is ready, and a fast source is not slowed down. For a live camera it returns
        None, which means to wait until the result comes, so that the next frame is a fresh one.
        """
        return None if self._is_live else self._source_seconds

    def start_read_timer(self) -> None:
        """Start to time the source. Call this before each read from it."""
        self._read_started_at = time.monotonic()

    def _expand(self, entry: Any) -> list[Any]:
        """Return the images in a folder, or else the entry itself."""
        if isinstance(entry, str | os.PathLike):
            return list(find_images([entry], self._job.uploader.takes_arrays))
        return [entry]

    def add(self, entry: Any) -> list[list[Item]]:
        """Add one entry of the source, and return the chunks that are now ready to send."""
        if not self._is_list_or_array:
            self._source_seconds = time.monotonic() - self._read_started_at
        is_slow = self._is_live or self._source_seconds > _SLOW_SOURCE_SECONDS
        chunks = []
        # The folders in a list were expanded by the constructor.
        images = [entry] if self._is_list_or_array else self._expand(entry)
        for image in images:
            name = uploads.describe(image, self._count)
            try:
                content = image if self._is_list_or_array else self._job.uploader.snapshot(image)
            except Refused as reason:
                # The job reports the refusal in this image's place, so results stay in order.
                content = reason
            options = self._job.options.for_image(self._count)
            self._chunk.append(Item(self._count, name, content, options))
            self._count += 1
            if is_slow or len(self._chunk) == self._chunk_size:
                chunks.append(self._chunk)
                self._chunk = []
        return chunks

    def end(self) -> list[list[Item]]:
        """Return the last chunk, which may be short."""
        self._job.options.check_count(self._count)
        return [self._chunk] if self._chunk else []

    def progress_bar(self, is_wanted: bool) -> Any:
        """Return a progress bar, which shows only on a terminal and only for a long job."""
        from tqdm import tqdm

        is_long = self._total is None or self._total >= _FEWEST_IMAGES_FOR_PROGRESS
        # For tqdm, disable=None hides the bar unless the output is a terminal.
        disable = None if is_wanted and is_long else True
        return tqdm(total=self._total, unit="image", disable=disable, delay=0.5)
