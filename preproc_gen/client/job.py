"""One call's images as requests, each image failing alone."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import tenacity

from preproc_gen.client import uploads
from preproc_gen.client.connection import Changed, RequestFailed
from preproc_gen.client.options import Options
from preproc_gen.client.uploads import ImageInput, Upload, Uploader
from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import ImageError
from preproc_gen.protocol.transport import Tensors
from preproc_gen.runtime.refusals import Refused

T = TypeVar("T")

# A good image fails when Triton batches it with another client's bad one.
_ATTEMPTS_WHEN_MERGED = 8
_MOST_CHANGES = 8
# Short files are padded to the longest, so a large one travels alone.
_LARGEST_BATCHED_BYTES = 8_000_000


@dataclass(frozen=True)
class Item:
    index: int
    source: str
    image: ImageInput | Refused
    # This image's values of the other inputs.
    options: Tensors

    def error(self, reason: object) -> ImageError:
        return ImageError(self.index, self.source, str(reason))


Sent = tuple[Item, Upload]


@dataclass(frozen=True)
class Job(Generic[T]):
    contract: Contract
    uploader: Uploader
    options: Options
    infer: Callable[[Tensors], Tensors]
    # Makes the result from one image's outputs and options. May raise Refused.
    result: Callable[[Tensors, Tensors], T]
    # Gives this job for the pipeline as it is by now. Without it, a change is an error.
    renewed: Callable[[], "Job[T]"] | None = None

    def send(self, chunk: Sequence[Item]) -> list[T | ImageError]:
        """Blocks. Any thread may call it."""
        for _ in range(_MOST_CHANGES if self.renewed else 0):
            job = self.renewed() if self.renewed else self
            # Defaults and the size of a batch are the contract's.
            items = [replace(item, options=job.options.of_image(item.index)) for item in chunk]
            size = job.contract.batch_size if job.contract.batched_outputs else 1
            with suppress(Changed):
                parts = (items[start : start + size] for start in range(0, len(items), size))
                return [result for part in parts for result in job._send(part)]
        return self._send(chunk)

    def _send(self, chunk: Sequence[Item]) -> list[T | ImageError]:
        answers: dict[int, Tensors | ImageError] = {}
        groups: dict[object, list[Sent]] = {}
        for item in chunk:
            try:
                upload = self._prepared(item)
            except Refused as reason:
                answers[item.index] = item.error(reason)
            else:
                groups.setdefault(self._group_of(item, upload), []).append((item, upload))
        for group in groups.values():
            replies: Sequence[Tensors | ImageError]
            try:
                replies = self._request(group)
            except Refused:
                replies = [self._alone(item, upload) for item, upload in group]
            answers.update(zip((item.index for item, _ in group), replies, strict=True))
        return [self._result(item, answers[item.index]) for item in chunk]

    def _prepared(self, item: Item) -> Upload:
        if isinstance(item.image, Refused):
            raise item.image
        upload, size = (
            self.uploader.prepare(item.image, item.source),
            item.options.get(tensors.SIZE),
        )
        side = None if size is None else int(size.max())
        self.contract.limits.check_output(upload.width, upload.height, side)
        return upload

    def _is_large(self, upload: Upload) -> bool:
        """Whether a whole batch of such images would be too much for one request."""
        share = self.contract.limits.max_batch_pixels / self.contract.batch_size
        return (
            upload.sample.size > _LARGEST_BATCHED_BYTES or 0 < share < upload.width * upload.height
        )

    def _group_of(self, item: Item, upload: Upload) -> object:
        """Images with the same key may share a request."""
        if self._is_large(upload):
            return item.index
        return upload.sample.shape if self.uploader.raw else "files"

    def _result(self, item: Item, answer: Tensors | ImageError) -> T | ImageError:
        try:
            return answer if isinstance(answer, ImageError) else self.result(answer, item.options)
        except Refused as reason:
            return item.error(reason)

    def _alone(self, item: Item, upload: Upload) -> Tensors | ImageError:
        """The image is to blame if it cannot be decoded here either, or is refused even so."""
        attempts = _ATTEMPTS_WHEN_MERGED if self.contract.merges_requests else 2
        versions = [upload]

        def decode_here(state: tenacity.RetryCallState) -> None:
            if len(versions) == 1:
                versions.append(self.uploader.converted(upload))

        try:
            for attempt in tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(Refused),
                wait=tenacity.wait_random_exponential(0.01),
                stop=tenacity.stop_after_attempt(attempts),
                before_sleep=decode_here,
                reraise=True,
            ):
                with attempt:
                    # The file as it is for the first half of the attempts, then as a PNG.
                    late = attempt.retry_state.attempt_number > attempts // 2
                    (outputs,) = self._request([(item, versions[late])])
        except Refused as reason:
            return item.error(reason)
        return outputs

    def _request(self, group: list[Sent]) -> list[Tensors]:
        contract = self.contract
        missing = contract.batch_size - len(group) if contract.exact_batch else 0
        item, filler = group[-1]
        if missing and not self.uploader.raw and self._is_large(filler):
            filler = self.uploader.prepare(np.zeros((1, 1, 3), contract.input_dtype))
        filled = group + [(item, filler)] * missing
        inputs = {
            name: np.stack([item.options[name] for item, _ in filled])
            for name in group[0][0].options
        }
        inputs[tensors.IMAGE] = uploads.stack([upload.sample for _, upload in filled])
        try:
            reply = self.infer(inputs)
        except RequestFailed as failure:
            if failure.refusal:
                raise Refused(failure.refusal) from failure
            raise
        if not contract.batched_outputs:
            return [
                reply | {name: reply[name][0] for name in contract.answer or [tensors.GEOMETRY]}
            ]
        return [{name: rows[index] for name, rows in reply.items()} for index in range(len(group))]
