"""One network, run on any number of windows of a photo."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..operation import Host, Tensors
from ..pixels.preprocess import Preprocessor, stacked
from ..pixels.settings import Output, Settings
from ..postprocessors.base import Postprocessor
from .regions import Regions
from .windows import Window

# Tensors of different shapes each wait for a batch of their own, but not past this.
_MOST_WAITING_BYTES = 64_000_000


@dataclass(frozen=True)
class Stage:
    name: str
    # For raw images. With `engine_model`, that model preprocesses, and only the limits apply here.
    pixels: Settings
    engine_model: str | None
    # How many requests to send that model at once, for Triton to merge.
    engine_requests: int
    network_model: str
    # The preprocessing's tensor for each input of the network, and its output for each role.
    feeds: Mapping[str, str]
    roles: Mapping[str, str]
    batch_size: int
    exact_batch: bool
    postprocessor: Postprocessor
    # The tensors of one answer.
    outputs: Mapping[str, Output]
    # None for the first.
    regions: Regions | None


class StageRunner:
    def __init__(self, stage: Stage, host: Host) -> None:
        self.stage, self._host = stage, host
        self._preprocessor = Preprocessor(stage.pixels)
        self._needed = {"geometry", *stage.feeds.values()} - {"cut_threshold"}

    def prepared(self, photo: np.ndarray, window: Window, wanted: Collection[str]) -> Tensors:
        """Raises Refused."""
        self.stage.pixels.limits.check_area(window.width, window.height)
        sample = {"image": window.cut(photo)}
        self._preprocessor.screened(sample)
        if not self.stage.engine_model:
            return self._preprocessor.outputs(sample, None, wanted)
        # DALI's backend must be asked for every output.
        image = np.ascontiguousarray(sample["image"])[None]
        reply = self._host.call(
            self.stage.engine_model, {"image": image}, self.stage.pixels.outputs
        )
        return {name: reply[name][0] for name in wanted}

    def answers(
        self,
        photo: np.ndarray,
        windows: Sequence[Window],
        postprocessor: Postprocessor,
        shown: int = 0,
    ) -> list[Tensors]:
        """In the photo's pixels. The first `shown` also hold the network's `pixels`."""
        found: dict[int, Tensors] = {}
        waiting: dict[object, dict[int, Tensors]] = defaultdict(dict)

        def run(shape: object) -> None:
            batch = waiting.pop(shape)
            for index, answer in zip(
                batch, self._read([*batch.values()], postprocessor), strict=True
            ):
                found[index] = windows[index].placed(answer, photo)
                if index < shown:
                    own = batch[index]
                    own = (
                        own if "pixels" in own else self.prepared(photo, windows[index], ["pixels"])
                    )
                    found[index]["pixels"] = own["pixels"]

        for index, inputs in enumerate(self._all_prepared(photo, windows)):
            shape = tuple(inputs["geometry"][6:8])
            waiting[shape][index] = inputs
            held = [each for batch in waiting.values() for each in batch.values()]
            is_much = (
                sum(one.nbytes for each in held for one in each.values()) > _MOST_WAITING_BYTES
            )
            if is_much and not self.stage.exact_batch:
                for each in list(waiting):
                    run(each)
            elif len(waiting[shape]) == self.stage.batch_size:
                run(shape)
        for each in list(waiting):
            run(each)
        return [found[index] for index in range(len(windows))]

    def _all_prepared(self, photo: np.ndarray, windows: Sequence[Window]) -> Iterator[Tensors]:
        prepare, at_once = (
            partial(self.prepared, photo, wanted=self._needed),
            self.stage.engine_requests,
        )
        if at_once == 1:
            yield from map(prepare, windows)
            return
        with ThreadPoolExecutor(at_once) as pool:
            for start in range(0, len(windows), at_once):
                yield from pool.map(prepare, windows[start : start + at_once])

    def _read(self, batch: list[Tensors], postprocessor: Postprocessor) -> list[Tensors]:
        stage = self.stage
        filled = (
            batch + batch[-1:] * (stage.batch_size - len(batch)) if stage.exact_batch else batch
        )
        threshold = np.full(
            (len(filled), 1), getattr(postprocessor, "score_threshold", 0), np.float32
        )
        prepared = stacked(filled) | {"cut_threshold": threshold}
        feed = {own: prepared[name] for own, name in stage.feeds.items()}
        reply = self._host.call(stage.network_model, feed, list(stage.roles.values()))
        outputs = {role: reply[name] for role, name in stage.roles.items()}
        return [
            postprocessor.read(outputs, index, each["geometry"]) | {"geometry": each["geometry"]}
            for index, each in enumerate(batch)
        ]
