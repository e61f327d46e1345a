"""The pipeline's answers against the same network on the reference's pixels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from model_repo_templates.postprocess import decoders, selection
from preproc_gen import tensors
from preproc_gen.network.layouts import roles
from preproc_gen.network.reading import open_session
from preproc_gen.reference.pixels import Expected
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Network, Spec

# A grey level of difference moves scores a little. So a box near the threshold may come and go,
# and suppression may keep its near twin instead.
SCORE_LEEWAY = 0.1
_SAME_BOX_IOU = 0.9
_TWIN_IOU = 0.5

Answer = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Agreement:
    """Counts of confident detections, or of top classes."""

    matched: int
    unmatched: int


class LocalNetwork:
    def __init__(self, path: Path, spec: Spec, network: Network) -> None:
        self._session = open_session(path)
        self._spec = spec
        self._network = network
        self.threshold = max(network.score_threshold - SCORE_LEEWAY, network.score_threshold / 2)

    def reference_inputs(self, expected: Expected) -> dict[str, np.ndarray]:
        where = expected.layout
        inputs = {tensors.PIXELS: expected.pixels, tensors.GEOMETRY: np.array(where)}
        for tensor in signatures.preprocess_outputs(self._spec)[2:]:
            fixed_mask = tensor.name == tensors.PIXEL_MASK and tensor.dims != self._spec.canvas
            values: Any = {
                tensors.ORIG_TARGET_SIZES: (where.source_width, where.source_height),
                tensors.SCALE_FACTOR: np.divide(where[2:4], where[:2]),
                tensors.IM_SHAPE: where[2:4],
            }.get(tensor.name, np.ones(tensor.dims) if fixed_mask else where.mask())
            inputs[tensor.name] = np.asarray(values, tensor.dtype)
        return inputs

    def answer(self, inputs: dict[str, np.ndarray]) -> Answer:
        """Boxes, scores and classes, from the preprocessing's outputs for one image."""
        network = self._network
        feed = {}
        for port in network.inputs:
            value = inputs[port.name if port.name in tensors.SECOND_INPUTS else tensors.PIXELS]
            feed[port.name] = np.stack([value] * max(port.shape[0], 1))
        found = roles(str(network.decoder), network.outputs) or {}
        batches = self._session.run([port.name for port in found.values()], feed)
        outputs = {role: batch[0] for role, batch in zip(found, batches, strict=True)}
        if network.decoder == "classifier":
            scores = outputs["logits"].astype(np.float32)
            scores = decoders.softmax(scores) if network.softmax else scores
            return whole_image(scores, np.arange(len(scores)))
        geometry = inputs[tensors.GEOMETRY]
        canvas = (int(geometry[6]), int(geometry[7]))
        candidates = decoders.decode(str(network.decoder), outputs, canvas, self.threshold)
        return selection.select(
            candidates,
            geometry,
            network.iou_threshold,
            network.class_agnostic,
            network.max_detections,
        )

    def agreement(self, expected: Answer, actual: Answer) -> Agreement:
        if self._network.decoder == "classifier":
            best = np.argsort(-actual[1])[: self._network.top_k]
            close = np.abs(expected[1][actual[2][best]] - actual[1][best]) <= SCORE_LEEWAY
            close[0] &= abs(expected[1].max() - actual[1].max()) <= SCORE_LEEWAY
            return Agreement(int(close.sum()), int((~close).sum()))
        confident = self.threshold + 2 * SCORE_LEEWAY
        forward, backward = (
            _best_overlaps(first, second)[first[1] >= min(confident, 0.9)]
            for first, second in ((expected, actual), (actual, expected))
        )
        # Twins are rare, so most boxes must be the very same.
        needed = (
            _TWIN_IOU if np.sum(forward < _SAME_BOX_IOU) <= 1 + len(forward) // 4 else _SAME_BOX_IOU
        )
        missing = int(np.sum(forward < needed) + np.sum(backward < _TWIN_IOU))
        return Agreement(int(np.sum(forward >= needed)), missing)


def whole_image(scores: np.ndarray, classes: np.ndarray) -> Answer:
    return np.zeros((len(scores), 4)), scores, classes


def _best_overlaps(first: Answer, second: Answer) -> np.ndarray:
    """For each box, its best IoU with a box of the same class and a similar score."""
    a, b = first[0][:, None], second[0][None]
    # Sides count from 1, so that a box clipped to a line still matches itself.
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]) + 1
    shared = sides.clip(0).prod(axis=2)
    areas = [(boxes[..., 2:] - boxes[..., :2] + 1).prod(axis=2) for boxes in (a, b)]
    alike = (first[2][:, None] == second[2]) & (
        np.abs(first[1][:, None] - second[1]) <= SCORE_LEEWAY
    )
    return (shared / (areas[0] + areas[1] - shared) * alike).max(axis=1, initial=0)
