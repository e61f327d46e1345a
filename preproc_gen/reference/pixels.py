"""This module computes the tensor that training code would give the network."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import channel_axis
from preproc_gen.reference import filters, stacks
from preproc_gen.reference.geometry import Placement, SquarePlacement, after_squaring, place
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
_ONE_SLICE = stacks.Depth(1, 1, 0, 1)


@dataclass(frozen=True)
class Expected:
    """Holds the reference's tensor for one input, and its geometry."""

    pixels: np.ndarray
    # Under pad.to_square this places the padded square, which the network takes for its image.
    placement: Placement
    # This is a single slice, unless the input is a clip or a volume.
    depth: stacks.Depth
    # The number of the tensor's axes besides the channels.
    axes: int
    # The values of the `geometry` output.
    geometry: tuple[int, ...]

    def mask(self) -> np.ndarray:
        """Return a mask with the tensor's axes but no channels, which is False on the padding."""
        inside = np.zeros((self.depth.canvas_depth, *self.placement.canvas), bool)
        inside[self.depth.content] = self.placement.mask()
        return inside.reshape(inside.shape[-self.axes :])


def preprocess(spec: Spec, source: np.ndarray, size: tuple[int, int] | None = None) -> Expected:
    """Preprocess an RGB image, or the kind of array that the spec takes.

    `size` is the file's height and width, if `source` was decoded at a smaller size.
    """
    # Every input becomes a stack [depth, height, width, channels]. Missing axes get the length 1.
    missing_axes = (1,) * (4 - source.ndim)
    stack = source.reshape(*missing_axes, *source.shape)
    if spec.axes == 2:
        height, width = size or source.shape[:2]
        placement, depth = place(spec, height, width), _ONE_SLICE
    else:
        placement, depth = stacks.place_stack(spec, *stack.shape[:3])
    stack = _choose_frames_and_colours(spec, stack)
    if not spec.pad.to_square:
        return _resize_and_normalize(spec, stack, placement, depth)
    exact = SquarePlacement.of(spec, *placement.source)
    square = stacks.pad_stack(spec, stack, exact.source, depth, spec.fill)
    expected = _resize_and_normalize(after_squaring(spec), square, exact.square, depth)
    return replace(expected, geometry=(*placement, *exact.fractions))


def with_border(
    spec: Spec,
    content: np.ndarray,
    placement: Placement,
    depth: stacks.Depth,
    fill: tuple[float, ...],
) -> np.ndarray:
    """Pad a stack [depth, height, width, channels]: a colour image by OpenCV, the rest by numpy."""
    if spec.axes == 2 and content.shape[3] == 3:
        return add_border(content[0], placement, spec.pad.border, fill)[None]
    return stacks.pad_stack(spec, content, placement, depth, fill)


def add_border(
    content: np.ndarray, placement: Placement, border: str, fill: tuple[float, ...]
) -> np.ndarray:
    """Pad one resized image to its canvas with cv2.copyMakeBorder."""
    rows, columns = placement.content
    margins = (
        rows.start,
        placement.canvas_height - rows.stop,
        columns.start,
        placement.canvas_width - columns.stop,
    )
    return cv2.copyMakeBorder(content, *margins, _BORDERS[border], value=fill)


def to_levels(pixels: np.ndarray, tensor: Tensor) -> np.ndarray:
    """Undo the normalising. Return grey levels as float64 RGB, with the channels last."""
    values = np.moveaxis(pixels, channel_axis(tensor.layout, pixels.ndim - 1), -1)
    channels = values.shape[-1]
    levels = values * (np.resize(tensor.std, channels) * tensor.divide_by)
    levels += np.resize(tensor.mean, channels) * tensor.divide_by
    return levels[..., ::-1] if tensor.color == "bgr" else levels


def reference_inputs(spec: Spec, expected: Expected) -> dict[str, np.ndarray]:
    """Return every output that the preprocessing should have for one image."""
    placement = expected.placement
    inputs = {tensors.PIXELS: expected.pixels, tensors.GEOMETRY: np.array(expected.geometry)}
    sizes: dict[str, Any] = {
        tensors.ORIG_TARGET_SIZES: (placement.source_width, placement.source_height),
        tensors.SCALE_FACTOR: np.divide(placement.resized, placement.source),
        tensors.IM_SHAPE: placement.resized,
    }
    _pixels, _geometry, *other_outputs = signatures.preprocess_outputs(spec)
    for tensor in other_outputs:
        if tensor.name in sizes:
            values = sizes[tensor.name]
        elif tensor.name == tensors.PIXEL_MASK and tensor.dims != spec.canvas:
            # Some exports fix a small mask. They are never padded, so it is all ones.
            values = np.ones(tensor.dims)
        else:
            values = expected.mask()
        inputs[tensor.name] = np.asarray(values, tensor.dtype)
    return inputs


def _choose_frames_and_colours(spec: Spec, stack: np.ndarray) -> np.ndarray:
    """Choose a clip's frames, and turn them grey, in one or three channels, if the spec says so."""
    if spec.input == "clip":
        stack = stacks.choose_frames(spec, stack)
    if spec.tensor.color == "gray":
        stack = np.array([filters.gray(frame, spec.gray_formula) for frame in stack])
    if formula := spec.decode.gray:
        stack = np.array([filters.gray(frame, formula) for frame in stack]).repeat(3, axis=3)
    return stack


def _resize_and_normalize(
    spec: Spec, stack: np.ndarray, placement: Placement, depth: stacks.Depth
) -> Expected:
    """Resize, crop, pad and normalise a stack, and give it the spec's layout and type."""
    content, fill = _resize_and_crop(spec, stack, placement, depth), spec.fill
    if spec.tensor.color == "bgr":
        content, fill = content[..., ::-1], fill[::-1]
    if spec.pad.after_normalize:
        values = with_border(spec, _normalize(spec, content), placement, depth, fill)
    else:
        values = _normalize(spec, with_border(spec, content, placement, depth, fill))
    # This drops the leading axes that `preprocess` added.
    values = values.reshape(values.shape[-(spec.axes + 1) :])
    values = np.moveaxis(values, -1, channel_axis(spec.tensor.layout, spec.axes))
    pixels = np.ascontiguousarray(values, spec.tensor.dtype)
    geometry = (*placement, *depth) if spec.axes == 3 else tuple(placement)
    return Expected(pixels, placement, depth, spec.axes, geometry)


def _resize_and_crop(
    spec: Spec, stack: np.ndarray, placement: Placement, depth: stacks.Depth
) -> np.ndarray:
    filter_name = spec.resize.filter
    if not spec.has_pictures:
        return stacks.interpolate(stack, (depth.resized_depth, *placement.resized), filter_name)
    top, left = max(-placement.top, 0), max(-placement.left, 0)
    crop = np.s_[top : top + placement.canvas_height, left : left + placement.canvas_width]
    frames = (filters.resize_image(frame, placement.resized, filter_name) for frame in stack)
    return np.array([frame[crop] for frame in frames])


def _normalize(spec: Spec, stack: np.ndarray) -> np.ndarray:
    def formula(levels: np.ndarray) -> np.ndarray:
        return (levels / np.float64(spec.tensor.divide_by) - spec.mean) / spec.std

    if not spec.takes_photos or spec.tensor.color == "gray":
        return formula(stack.astype(np.float64))
    # A photo has only 256 levels, so a table gives the same values much faster.
    table = formula(np.arange(256).reshape(1, 256, 1))
    return cv2.LUT(stack[0], table)[None]
