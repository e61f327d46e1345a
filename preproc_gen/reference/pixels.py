"""The tensor that training code would compute."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import channel_axis
from preproc_gen.reference import filters, stacks
from preproc_gen.reference.geometry import Placement, place
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Tensor

_BORDERS = {
    "constant": cv2.BORDER_CONSTANT,
    "reflect": cv2.BORDER_REFLECT_101,
    "symmetric": cv2.BORDER_REFLECT,
    "replicate": cv2.BORDER_REPLICATE,
    "circular": cv2.BORDER_WRAP,
}


@dataclass(frozen=True)
class Expected:
    pixels: np.ndarray
    placement: Placement
    # One slice, unless the input is a clip or a volume.
    depth: stacks.Depth
    axes: int

    @property
    def geometry(self) -> tuple[int, ...]:
        return (*self.placement, *(self.depth if self.axes == 3 else ()))

    def mask(self) -> np.ndarray:
        inside = np.zeros((self.depth.canvas_depth, *self.placement.canvas), bool)
        inside[self.depth.content] = self.placement.mask()
        return inside.reshape(inside.shape[-self.axes :])


def preprocess(spec: Spec, source: np.ndarray, size: tuple[int, int] | None = None) -> Expected:
    """`source` is RGB, or the spec's kind of array. `size` is its own before a reduced decoding."""
    stack = source.reshape((1, 1, *source.shape)[-4:])
    if spec.axes == 2:
        where, depth = place(spec, *(size or source.shape[:2])), stacks.Depth(1, 1, 0, 1)
    else:
        where, depth = stacks.place_stack(spec, *stack.shape[:3])
    content, fill = _content(spec, stack, where, depth), spec.fill
    if spec.tensor.color == "bgr":
        content, fill = content[..., ::-1], fill[::-1]
    if spec.pad.after_normalize:
        values = with_border(spec, _normalized(content, spec), where, depth, fill)
    else:
        values = _normalized(with_border(spec, content, where, depth, fill), spec)
    values = values.reshape(values.shape[-spec.axes - 1 :])
    values = np.moveaxis(values, -1, channel_axis(spec.tensor.layout, spec.axes))
    return Expected(np.ascontiguousarray(values, spec.tensor.dtype), where, depth, spec.axes)


def _content(spec: Spec, stack: np.ndarray, where: Placement, depth: stacks.Depth) -> np.ndarray:
    if spec.input == "clip":
        stack = stacks.sampled(spec, stack)
    if spec.tensor.color == "gray":
        stack = np.array([filters.gray(frame, spec.gray_formula) for frame in stack])
    if formula := spec.decode.gray:
        stack = np.array([filters.gray(frame, formula) for frame in stack]).repeat(3, axis=3)
    if not spec.has_pictures:
        return stacks.interpolated(stack, (depth.resized_depth, *where.resized), spec.resize.filter)
    top, left = max(-where.top, 0), max(-where.left, 0)
    window = np.s_[top : top + where.canvas_height, left : left + where.canvas_width]
    return np.array(
        [filters.resized(each, where.resized, spec.resize.filter)[window] for each in stack]
    )


def with_border(
    spec: Spec, content: np.ndarray, where: Placement, depth: stacks.Depth, fill: tuple[float, ...]
) -> np.ndarray:
    """[D, H, W, C]. A colour image is padded by OpenCV, and the rest by numpy."""
    if spec.axes == 2 and content.shape[3] == 3:
        return add_border(content[0], where, spec.pad.border, fill)[None]
    return stacks.padded(spec, content, where, depth, fill)


def add_border(
    content: np.ndarray, where: Placement, border: str, fill: tuple[float, ...]
) -> np.ndarray:
    rows, columns = where.content
    margins = (
        rows.start,
        where.canvas_height - rows.stop,
        columns.start,
        where.canvas_width - columns.stop,
    )
    return cv2.copyMakeBorder(content, *margins, _BORDERS[border], value=fill)


def _normalized(stack: np.ndarray, spec: Spec) -> np.ndarray:
    def normalized(levels: np.ndarray) -> np.ndarray:
        return (levels / np.float64(spec.tensor.divide_by) - spec.mean) / spec.std

    if not spec.takes_photos or spec.tensor.color == "gray":
        return normalized(stack.astype(np.float64))
    return cv2.LUT(stack[0], normalized(np.arange(256)[:, None])[None])[None]


def to_levels(pixels: np.ndarray, tensor: Tensor) -> np.ndarray:
    """A tensor back in the source's units: float64, with the channels last and RGB."""
    values = np.moveaxis(pixels, channel_axis(tensor.layout, pixels.ndim - 1), -1)
    mean, std = (np.resize(each, values.shape[-1]) for each in (tensor.mean, tensor.std))
    levels = values * (std * tensor.divide_by)
    levels += mean * tensor.divide_by
    return levels[..., ::-1] if tensor.color == "bgr" else levels


def reference_inputs(spec: Spec, expected: Expected) -> dict[str, np.ndarray]:
    """The outputs that the preprocessing should have for one image."""
    where = expected.placement
    inputs = {tensors.PIXELS: expected.pixels, tensors.GEOMETRY: np.array(expected.geometry)}
    for tensor in signatures.preprocess_outputs(spec)[2:]:
        fixed_mask = tensor.name == tensors.PIXEL_MASK and tensor.dims != spec.canvas
        values: Any = {
            tensors.ORIG_TARGET_SIZES: (where.source_width, where.source_height),
            tensors.SCALE_FACTOR: np.divide(where.resized, where.source),
            tensors.IM_SHAPE: where.resized,
        }.get(tensor.name, np.ones(tensor.dims) if fixed_mask else expected.mask())
        inputs[tensor.name] = np.asarray(values, tensor.dtype)
    return inputs
