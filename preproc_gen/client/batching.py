"""Many images as requests: batched, several in flight, in order, each failing alone."""

import random
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from model_repo_templates.guard.headers import Refused
from preproc_gen import tensors
from preproc_gen.client import uploads
from preproc_gen.client.connection import Connection, RequestFailed
from preproc_gen.errors import ImageError

Outputs = dict[str, np.ndarray]

# A good image fails when Triton batches it with another client's bad one.
_ATTEMPTS = 8
_ATTEMPTS_BEFORE_CONVERTING = 3
# Short files are padded to the longest, so a large one travels alone.
_LARGEST_BATCHED_BYTES = 8_000_000


@dataclass(frozen=True)
class Item:
    index: int
    image: uploads.ImageInput
    # This image's values of the other inputs.
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    def error(self, reason: object) -> ImageError:
        return ImageError(self.index, uploads.describe(self.image, self.index), str(reason))


@dataclass(frozen=True)
class Sender:
    connection: Connection
    uploader: uploads.Uploader
    model: str
    # A model with a static batch axis takes exactly this many.
    exact_batch_size: int = 0
    # False where the outputs have no batch axis to take apart.
    split: bool = True

    def stream(
        self, items: Iterable[Item], batch_size: int, concurrency: int
    ) -> Iterator[tuple[Item, Outputs | ImageError]]:
        remaining = iter(items)
        chunks = iter(lambda: list(islice(remaining, batch_size)), [])
        first = list(islice(chunks, 2))
        if len(first) < 2 or concurrency == 1:
            for chunk in chain(first, chunks):
                yield from self._send(chunk)
            return
        pool = ThreadPoolExecutor(concurrency)
        # Bounded, so that memory does not grow with the number of images.
        pending: deque[Future] = deque()
        try:
            for chunk in chain(first, chunks):
                pending.append(pool.submit(self._send, chunk))
                if len(pending) > concurrency:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _send(self, chunk: Sequence[Item]) -> list[tuple[Item, Outputs | ImageError]]:
        results: dict[int, Outputs | ImageError] = {}
        groups: dict[object, list[tuple[Item, np.ndarray]]] = {}
        for item in chunk:
            try:
                sample = self.uploader.prepare(item.image)
            except Refused as reason:
                results[item.index] = item.error(reason)
                continue
            shared = sample.shape if self.uploader.raw else "files"
            key = item.index if sample.size > _LARGEST_BATCHED_BYTES else shared
            groups.setdefault(key, []).append((item, sample))
        for group in groups.values():
            answers: Sequence[Outputs | ImageError]
            try:
                answers = self._request(group)
            except RequestFailed as failure:
                if not failure.refusal:
                    raise
                answers = [self._alone(item, sample) for item, sample in group]
            results.update(zip((item.index for item, _ in group), answers, strict=True))
        return [(item, results[item.index]) for item in chunk]

    def _alone(self, item: Item, sample: np.ndarray) -> Outputs | ImageError:
        """Find out whether the image is to blame: it is if it cannot be decoded here either."""
        converted = None
        for attempt in range(_ATTEMPTS):
            if converted is not None and attempt >= _ATTEMPTS_BEFORE_CONVERTING:
                sample = converted
            try:
                return self._request([(item, sample)])[0]
            except RequestFailed as failure:
                if not failure.refusal:
                    raise
                reason = failure.refusal
            try:
                converted = self.uploader.converted(sample) if converted is None else converted
            except Refused as problem:
                return item.error(problem)
            time.sleep(random.uniform(0, 0.01 * 2**attempt))
        return item.error(reason)

    def _request(self, group: list[tuple[Item, np.ndarray]]) -> list[Outputs]:
        filled = group + group[-1:] * (self.exact_batch_size - len(group))
        inputs = {
            name: np.stack([item.extras[name] for item, _ in filled]) for name in group[0][0].extras
        }
        inputs[tensors.IMAGE] = uploads.stack([sample for _, sample in filled])
        reply = self.connection.infer(self.model, inputs)
        if not self.split:
            return [reply | {tensors.GEOMETRY: reply[tensors.GEOMETRY][0]}]
        return [{name: rows[index] for name, rows in reply.items()} for index in range(len(group))]
