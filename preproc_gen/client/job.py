"""This module sends one call's images as requests, so that a bad image fails only itself."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import tenacity

from preproc_gen.client import uploads
from preproc_gen.client.connection import PipelineChanged, RequestFailed
from preproc_gen.client.options import Options
from preproc_gen.client.uploads import ImageInput, Upload, Uploader
from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import ImageError
from preproc_gen.protocol.transport import Tensors
from preproc_gen.runtime.batches import fill_batch
from preproc_gen.runtime.refusals import Refused, is_about_a_limit

T = TypeVar("T")

# An image of a refused request is sent alone this often: once as it is, and once as a PNG.
_ATTEMPTS = 2
# Dynamic batching needs more attempts, because Triton can batch a good image with another
# client's bad one, and then both fail.
_ATTEMPTS_WHEN_MERGED = 8
# How often the pipeline may be replaced while one chunk is being sent, before the job gives up.
_MAX_PIPELINE_CHANGES = 8
# Short files are padded to the longest in their request, so a larger file is sent alone.
_LARGEST_BATCHED_BYTES = 8_000_000


@dataclass(frozen=True)
class Item:
    """Holds one image of a call, or the reason why it could not be read."""

    # Its position among the call's images, and its name in messages.
    index: int
    source: str
    image: ImageInput | Refused
    # This image's values of the other inputs, such as a threshold.
    options: Tensors

    def error(self, reason: object) -> ImageError:
        """Return the error that the caller gets in place of this image's result."""
        return ImageError(self.index, self.source, str(reason))


PreparedItem = tuple[Item, Upload]


@dataclass(frozen=True)
class Job(Generic[T]):
    """Describes how one SDK method turns images into requests, and replies into results.

    A job gets its images in chunks, which `Feed` makes. A chunk usually becomes one request.
    """

    contract: Contract
    uploader: Uploader
    options: Options
    # Sends one request's inputs, and returns its outputs.
    infer: Callable[[Tensors], Tensors]
    # Builds the result from one image's outputs and options. It may raise Refused.
    result: Callable[[Tensors, Tensors], T]
    # Returns the same job for the pipeline's newest version. If this is None, the job raises
    # PipelineChanged after a deploy.
    for_latest_version: Callable[[], "Job[T]"] | None = None

    def send(self, chunk: Sequence[Item]) -> list[T | ImageError]:
        """Return each image's result or error. This blocks, and any thread may call it."""
        if self.for_latest_version:
            for _ in range(_MAX_PIPELINE_CHANGES):
                with suppress(PipelineChanged):
                    return self.for_latest_version()._send_in_batches(chunk)
        return self._send_batch(chunk)

    def _send_in_batches(self, chunk: Sequence[Item]) -> list[T | ImageError]:
        """Send a chunk with this version's default options, and in batches of this version's size.

        The chunk may have been made for an earlier version, in which both were different.
        """
        items = [replace(item, options=self.options.for_image(item.index)) for item in chunk]
        batch_size = self.contract.batch_size if self.contract.batched_outputs else 1
        results = []
        for start in range(0, len(items), batch_size):
            results += self._send_batch(items[start : start + batch_size])
        return results

    def _send_batch(self, batch: Sequence[Item]) -> list[T | ImageError]:
        """Send the images in as few requests as possible.

        If the server refuses a request, each of its images is sent again alone.
        """
        outcomes: dict[int, Tensors | ImageError] = {}
        groups: dict[object, list[PreparedItem]] = {}
        for item in batch:
            try:
                upload = self._prepare(item)
            except Refused as reason:
                outcomes[item.index] = item.error(reason)
            else:
                groups.setdefault(self._group_key(item, upload), []).append((item, upload))
        for group in groups.values():
            replies: Sequence[Tensors | ImageError]
            try:
                replies = self._request(group)
            except Refused:
                replies = [self._send_alone(item, upload) for item, upload in group]
            for (item, _), reply in zip(group, replies, strict=True):
                outcomes[item.index] = reply
        return [self._build_result(item, outcomes[item.index]) for item in batch]

    def _prepare(self, item: Item) -> Upload:
        """Read an image, and check it against the pipeline's limits. Raises Refused."""
        if isinstance(item.image, Refused):
            raise item.image
        upload = self.uploader.prepare(item.image, item.source)
        size = item.options.get(tensors.SIZE)
        requested_side = None if size is None else int(size.max())
        self.contract.limits.check_output(upload.width, upload.height, requested_side)
        return upload

    def _is_large(self, upload: Upload) -> bool:
        """Return whether a whole batch of such images would be too much for one request."""
        if upload.sample.size > _LARGEST_BATCHED_BYTES:
            return True
        max_batch_pixels = self.contract.limits.max_batch_pixels
        if not max_batch_pixels:
            return False
        return upload.width * upload.height > max_batch_pixels / self.contract.batch_size

    def _group_key(self, item: Item, upload: Upload) -> object:
        """Return a key that is equal for images that may share a request."""
        if self._is_large(upload):
            # No other image has this key, so the image is sent alone.
            return item.index
        # Arrays must have equal shapes. Files need not, since they can be padded.
        return upload.sample.shape if self.uploader.raw else "files"

    def _build_result(self, item: Item, outcome: Tensors | ImageError) -> T | ImageError:
        if isinstance(outcome, ImageError):
            return outcome
        try:
            return self.result(outcome, item.options)
        except Refused as reason:
            return item.error(reason)

    def _send_alone(self, item: Item, upload: Upload) -> Tensors | ImageError:
        """Send one image of a refused request, and return its outputs or why it is bad.

        The first half of the attempts send the file as it is. The rest send it as a PNG, in case
        only the server's decoder fails on it. The image is bad if it cannot be decoded here either.
        """
        attempts = _ATTEMPTS_WHEN_MERGED if self.contract.merges_requests else _ATTEMPTS
        converted: Upload | None = None
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_succeed_next_time),
            wait=tenacity.wait_random_exponential(0.01),
            stop=tenacity.stop_after_attempt(attempts),
            reraise=True,
        )
        try:
            for attempt in retrying:
                number = attempt.retry_state.attempt_number
                if number == 2:
                    # This raises Refused for a corrupt file, which saves the remaining attempts.
                    converted = self.uploader.converted(upload)
                is_second_half = number > attempts // 2
                to_send = converted if converted and is_second_half else upload
                with attempt:
                    (outputs,) = self._request([(item, to_send)])
        except Refused as reason:
            return item.error(reason)
        return outputs

    def _request(self, group: list[PreparedItem]) -> list[Tensors]:
        """Send one request, and return each image's outputs. Raises Refused for a bad image."""
        contract = self.contract
        batch = self._fill_static_batch(group) if contract.exact_batch else group
        items = [item for item, _ in batch]
        inputs = {
            name: np.stack([item.options[name] for item in items]) for name in items[0].options
        }
        inputs[tensors.IMAGE] = uploads.stack([upload.sample for _, upload in batch])
        try:
            reply = self.infer(inputs)
        except RequestFailed as failure:
            if failure.refusal:
                raise Refused(failure.refusal) from failure
            raise
        if contract.batched_outputs:
            return [
                {name: rows[index] for name, rows in reply.items()} for index in range(len(group))
            ]
        # The network's own outputs have no batch axis, but those that the pipeline adds do.
        batched_names = contract.answer or [tensors.GEOMETRY]
        return [reply | {name: reply[name][0] for name in batched_names}]

    def _fill_static_batch(self, group: list[PreparedItem]) -> list[PreparedItem]:
        """Fill the batch to its exact size, by repeating the last image.

        If that image is a large file, an image of one pixel is repeated in its place.
        """
        item, filler = group[-1]
        if not self.uploader.raw and self._is_large(filler):
            filler = self.uploader.prepare(np.zeros((1, 1, 3), self.contract.input_dtype))
        return fill_batch(group, self.contract.batch_size, (item, filler))


def _may_succeed_next_time(error: BaseException) -> bool:
    """Return whether a refusal is worth a retry. An image that is over a limit stays over it."""
    return isinstance(error, Refused) and not is_about_a_limit(error)
