"""This module runs one network on any number of windows of a photo, in batches."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..batches import fill_batch
from ..operation import Host, Tensors
from ..pixels.preprocess import Preprocessor, stack_results
from ..pixels.settings import Output, Settings
from ..postprocessors.base import Postprocessor
from .regions import Regions
from .windows import Window

# Preprocessed crops wait until there is a full batch of their shape. If they take more memory than
# this together, they are sent in smaller batches.
_MAX_WAITING_BYTES = 64_000_000
# Where the `geometry` tensor holds the canvas's height and width.
_CANVAS_SIZE = slice(6, 8)

# A batch that has been run: the indices of its windows, the `geometry` of each, and the network's
# outputs by role.
_Batch = tuple[Sequence[int], Sequence[np.ndarray], Tensors]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class DeviceEnsemble:
    """Describes an ensemble of DALI and a network, between which the pixels stay on the GPU."""

    # The readiness probe looks for called models under the keys that end in "_model".
    ensemble_model: str
    # The ensemble's output for each role.
    roles: Mapping[str, str]
    # The most crops in one request. They must all have one size.
    batch_size: int


@dataclass(frozen=True)
class Stage:
    """Holds the settings of one stage, and the names of the models that it calls."""

    name: str
    # The settings for preprocessing a crop. With an `engine_model`, only their limits apply here.
    pixels: Settings
    # The DALI model that preprocesses the crops, or None if this process does it.
    engine_model: str | None
    # How many requests are sent to a model at once, so that Triton can merge them into a batch.
    concurrent_requests: int
    network_model: str
    # For each input of the network, the output of the preprocessing that feeds it.
    feeds: Mapping[str, str]
    # The network's output for each role that the postprocessor reads.
    roles: Mapping[str, str]
    batch_size: int
    # Whether the network's batch is static, so that it must always be full.
    exact_batch: bool
    device_ensemble: DeviceEnsemble | None
    postprocessor: Postprocessor
    # The tensors of the result for one window.
    outputs: Mapping[str, Output]
    # None for the first stage, which receives the photo or its tiles.
    regions: Regions | None


class StageRunner:
    """Runs one stage, by calling its models through the host."""

    def __init__(self, stage: Stage, host: Host) -> None:
        self.stage, self._host = stage, host
        self._preprocessor = Preprocessor(stage.pixels)

    def preprocess(self, photo: np.ndarray, window: Window, wanted: Collection[str]) -> Tensors:
        """Return these outputs of the preprocessing for one window. Raises Refused."""
        crop = self._checked_crop(photo, window)
        if not self.stage.engine_model:
            return self._preprocessor.process({"image": crop}, None, wanted)
        # DALI's backend fails a request that does not ask for every output.
        inputs = {"image": np.ascontiguousarray(crop)[None]}
        outputs = self._host.call(self.stage.engine_model, inputs, self.stage.pixels.outputs)
        return {name: outputs[name][0] for name in wanted}

    def results(
        self, photo: np.ndarray, windows: Sequence[Window], postprocessor: Postprocessor
    ) -> list[Tensors]:
        """Return the result for each window, in the photo's pixels. Raises Refused."""
        if self.stage.device_ensemble:
            batches = self._run_on_device(photo, windows, self.stage.device_ensemble)
        else:
            threshold = getattr(postprocessor, "score_threshold", 0)
            batches = self._run_from_host(photo, windows, threshold)
        results = {}
        for indices, geometries, outputs in batches:
            for row, index in enumerate(indices):
                geometry = geometries[row]
                result = postprocessor.result_for_image(outputs, row, geometry) | {
                    "geometry": geometry
                }
                results[index] = windows[index].result_in_photo(result, photo)
        return [results[index] for index in range(len(windows))]

    def _checked_crop(self, photo: np.ndarray, window: Window) -> np.ndarray:
        self.stage.pixels.limits.check_area(window.width, window.height)
        crop = window.cut(photo)
        self._preprocessor.check({"image": crop})
        return crop

    def _run_on_device(
        self, photo: np.ndarray, windows: Sequence[Window], ensemble: DeviceEnsemble
    ) -> Iterator[_Batch]:
        """Send the crops to the ensemble. Triton merges the requests for DALI and the network."""
        indices_by_size = defaultdict(list)
        for index, window in enumerate(windows):
            indices_by_size[window.crop_size].append(index)
        requests = [
            indices[start : start + ensemble.batch_size]
            for indices in indices_by_size.values()
            for start in range(0, len(indices), ensemble.batch_size)
        ]

        def run(indices: list[int]) -> _Batch:
            crops = [self._checked_crop(photo, windows[index]) for index in indices]
            if self.stage.exact_batch:
                crops = fill_batch(crops, ensemble.batch_size)
            wanted = ["geometry", *ensemble.roles.values()]
            outputs = self._host.call(ensemble.ensemble_model, {"image": np.stack(crops)}, wanted)
            by_role = {role: outputs[name] for role, name in ensemble.roles.items()}
            return indices, list(outputs["geometry"]), by_role

        # The more crops a request holds, the fewer concurrent requests fill the device's batches.
        crops_per_request = max(len(windows) // max(len(requests), 1), 1)
        concurrency = max(self.stage.concurrent_requests // crops_per_request, 2)
        return _map_concurrently(run, requests, concurrency)

    def _run_from_host(
        self, photo: np.ndarray, windows: Sequence[Window], threshold: float
    ) -> Iterator[_Batch]:
        """Preprocess each window, collect batches of one shape, and send those to the network."""
        stage = self.stage
        needed = {"geometry", *stage.feeds.values()} - {"cut_threshold"}
        samples = _map_concurrently(
            lambda window: self.preprocess(photo, window, needed),
            windows,
            stage.concurrent_requests,
        )
        # The unfinished batch of each canvas size.
        waiting: dict[tuple[int, ...], dict[int, Tensors]] = defaultdict(dict)
        for index, sample in enumerate(samples):
            canvas = tuple(sample["geometry"][_CANVAS_SIZE])
            waiting[canvas][index] = sample
            if len(waiting[canvas]) == stage.batch_size:
                yield self._run_network(waiting.pop(canvas), threshold)
            elif not stage.exact_batch and _bytes_in(waiting.values()) > _MAX_WAITING_BYTES:
                yield from (self._run_network(batch, threshold) for batch in waiting.values())
                waiting.clear()
        yield from (self._run_network(batch, threshold) for batch in waiting.values())

    def _run_network(self, samples: Mapping[int, Tensors], threshold: float) -> _Batch:
        """Run the network on one batch of preprocessed crops, whose keys are window indices."""
        stage = self.stage
        batch = list(samples.values())
        if stage.exact_batch:
            batch = fill_batch(batch, stage.batch_size)
        prepared = stack_results(batch)
        # A fused network filters its candidates by this input.
        prepared["cut_threshold"] = np.full((len(batch), 1), threshold, np.float32)
        inputs = {name: prepared[source] for name, source in stage.feeds.items()}
        outputs = self._host.call(stage.network_model, inputs, list(stage.roles.values()))
        by_role = {role: outputs[name] for role, name in stage.roles.items()}
        return list(samples), list(prepared["geometry"]), by_role


def _bytes_in(batches: Collection[Mapping[int, Tensors]]) -> int:
    samples = [sample for batch in batches for sample in batch.values()]
    return sum(tensor.nbytes for sample in samples for tensor in sample.values())


def _map_concurrently(
    function: Callable[[_Item], _Result], items: Sequence[_Item], concurrency: int
) -> Iterator[_Result]:
    """Yield the function's results in order. At most `concurrency` of them are held at once."""
    if concurrency == 1 or len(items) == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(concurrency) as pool:
        for start in range(0, len(items), concurrency):
            yield from pool.map(function, items[start : start + concurrency])
