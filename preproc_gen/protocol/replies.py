"""This module builds the SDK's results from the output tensors of one image.

There is one builder for each kind of result. They are interchangeable, so all take the same
arguments: the pipeline's contract, the image's outputs, and the request's options, which are its
inputs other than the image.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.geometry import Geometry, from_output
from preproc_gen.protocol.masks import unpack
from preproc_gen.protocol.results import (
    Classification,
    ClassMap,
    DepthMap,
    Detections,
    Pose,
    Preprocessed,
    Text,
)
from preproc_gen.protocol.transport import Tensors
from preproc_gen.runtime.refusals import Refused

# The outputs that have a row for each box.
_BOX_OUTPUTS = (tensors.BOXES, tensors.SCORES, tensors.CLASSES, tensors.KEYPOINTS, tensors.CORNERS)


class ContractMismatch(Exception):
    """A reply is not what the contract promised, so the pipeline has been replaced."""


def preprocessed(contract: Contract, outputs: Tensors, options: Tensors) -> Preprocessed:
    """Build the result of `preprocess`."""
    pixels = outputs[tensors.PIXELS]
    channel_axis = tensors.channel_axis(contract.layout, pixels.ndim - 1)
    if pixels.shape[channel_axis] != contract.tensor_channels:
        raise ContractMismatch
    geometry = _geometry(contract, outputs, options)
    return Preprocessed(pixels, geometry, outputs.get(tensors.MASK), contract.layout)


def detections(contract: Contract, outputs: Tensors, options: Tensors) -> Detections:
    """Build the result of `detect`, with the results of any later stages."""
    result = detections_in(outputs, contract.labels, _geometry(contract, outputs, options))
    server_labels = _decode(outputs[tensors.LABELS][: len(result)])
    if server_labels != result.labels:
        raise ContractMismatch
    _attach_stages(result, contract, outputs)
    return result


def detections_in(
    outputs: Mapping[str, np.ndarray],
    labels: Sequence[str] | None = None,
    geometry: Geometry | None = None,
) -> Detections:
    """Read one detector's outputs, without the rows that pad a batch."""
    geometry = geometry or from_output(outputs[tensors.GEOMETRY], None)
    count = outputs[tensors.COUNT][0]
    columns: dict[str, Any] = {
        name: outputs[name][:count].copy() for name in _BOX_OUTPUTS if name in outputs
    }
    if tensors.MASK_LOGITS in outputs:
        columns["packed_masks"] = unpack(dict(outputs), columns[tensors.BOXES], geometry)
    return Detections(
        **columns,
        labels=_class_names(columns[tensors.CLASSES], labels),
        geometry=geometry,
        truncated=_is_truncated(outputs),
    )


def stage_outputs_by_region(
    name: str, outputs: Mapping[str, np.ndarray]
) -> dict[tuple[int, int], Tensors]:
    """Split a later stage's outputs by region, which is the crop that it received for one box.

    The stage's outputs are named STAGE.OUTPUT, and have a row for each region. Each key of the
    result says which box a region came from: the index of the earlier stage's result, and the
    index of the box in that result.
    """
    stage_outputs = {}
    for full_name, rows in outputs.items():
        stage_name, _, tensor_name = full_name.rpartition(".")
        if stage_name == name and tensor_name != tensors.PIXELS:
            stage_outputs[tensor_name] = rows
    regions = {}
    for index, (result_index, box_index) in enumerate(stage_outputs[tensors.PARENT].tolist()):
        # A row that only pads the batch has the parent -1.
        if result_index >= 0:
            regions[result_index, box_index] = {
                tensor_name: rows[index] for tensor_name, rows in stage_outputs.items()
            }
    return regions


def _attach_stages(first: Detections, contract: Contract, outputs: Tensors) -> None:
    """Put each later stage's results into the `stages` of the detections that they belong to."""
    # The key None stands for the first network.
    results_by_stage: dict[str | None, list[Any]] = {None: [first]}
    for stage in contract.stages:
        parents = results_by_stage[stage.detector]
        for parent in parents:
            parent.stages[stage.name] = [None] * len(parent)
        results_by_stage[stage.name] = []
        for (parent_index, box_index), region in stage_outputs_by_region(
            stage.name, outputs
        ).items():
            if stage.result == "boxes":
                result: Any = detections_in(region, stage.labels, first.geometry)
            else:
                result = _REGION_BUILDERS[stage.result](contract, region, {})
            parents[parent_index].stages[stage.name][box_index] = result
            results_by_stage[stage.name].append(result)


def classification(contract: Contract, outputs: Tensors, options: Tensors) -> Classification:
    """Build the result of `classify`."""
    labels = _decode(outputs[tensors.LABELS])
    return Classification(outputs[tensors.SCORES], outputs[tensors.CLASSES], labels)


def text(contract: Contract, outputs: Tensors, options: Tensors) -> Text:
    """Build the result of `read`."""
    count = outputs[tensors.COUNT][0]
    return Text(
        texts=_decode(outputs[tensors.TEXTS][:count]),
        scores=outputs[tensors.SCORES][:count].copy(),
        corners=outputs[tensors.CORNERS][:count].copy(),
        truncated=_is_truncated(outputs),
    )


def pose(contract: Contract, outputs: Tensors, options: Tensors) -> Pose:
    """Build the result of `pose`."""
    return Pose(outputs[tensors.KEYPOINTS].copy())


def vector(
    contract: Contract, outputs: Tensors, options: Tensors, normalize: bool = False
) -> np.ndarray:
    """Build one row of the result of `embed`."""
    values = outputs[tensors.VECTOR].copy()
    if not normalize:
        return values
    if not values.any():
        raise Refused("its embedding is all zeros, which cannot be normalised; leave normalize off")
    return values / np.float32(np.linalg.norm(values.astype(float)))


def class_map(contract: Contract, outputs: Tensors, options: Tensors) -> ClassMap:
    """Build the result of `segment`."""
    geometry = _geometry(contract, outputs, options)
    classes = _without_batch_padding(outputs[tensors.CLASS_MAP], geometry)
    present = _distinct_classes(classes)
    labels = dict(zip(present, _class_names(present, contract.labels), strict=True))
    if -1 in labels:
        labels[-1] = "no class"
    return ClassMap(classes, labels, geometry)


def _distinct_classes(classes: np.ndarray) -> list[int]:
    """Return the distinct classes in a map, in rising order."""
    flat = classes.ravel()
    # np.unique sorts, which is slow on a whole map. Most pixels equal the one before, so skip them.
    after_a_change = flat[1:][flat[1:] != flat[:-1]]
    return np.unique(np.append(after_a_change, flat[:1])).tolist()


def depth_map(contract: Contract, outputs: Tensors, options: Tensors) -> DepthMap:
    """Build the result of `depth`."""
    geometry = _geometry(contract, outputs, options)
    return DepthMap(_without_batch_padding(outputs[tensors.DEPTH_MAP], geometry), geometry)


def finite_outputs(contract: Contract, outputs: Tensors, options: Tensors) -> Tensors:
    """Return a network's raw outputs, and refuse them if they hold NaN or infinity."""
    for values in outputs.values():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise Refused("the model returned NaN or infinity; check its weights and its precision")
    return outputs


# These build a later stage's result for one region, by the kind of result.
_REGION_BUILDERS: dict[str, Callable[[Contract, Tensors, Tensors], object]] = {
    "classes": classification,
    "vectors": vector,
    "text": text,
    "points": pose,
}


def _geometry(contract: Contract, outputs: Tensors, options: Tensors) -> Geometry:
    return from_output(outputs[tensors.GEOMETRY], contract.fit, options.get(tensors.SIZE))


def _is_truncated(outputs: Mapping[str, np.ndarray]) -> bool:
    """Read the `truncated` output, which pipelines from before version 0.4 do not have."""
    return bool(np.any(outputs.get(tensors.TRUNCATED, False)))


def _class_names(numbers: Iterable[int], labels: Sequence[str] | None) -> list[str]:
    """Return each class's name, or its number as text if it has no name."""
    labels = labels or ()
    return [labels[number] if 0 <= number < len(labels) else str(number) for number in numbers]


def _without_batch_padding(values: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Cut a map to its image's size, because a batch pads every map to the largest."""
    return values[: geometry.source_height, : geometry.source_width].copy()


def _decode(values: np.ndarray) -> list[str]:
    return [value.decode() for value in values]
