"""This module reads a network's inputs, and makes the preprocessing fit them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from preproc_gen.models.network_file import describe
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.settings import NETWORK_HEIGHT, NETWORK_WIDTH, Layer, Settings
from preproc_gen.spec.fields import LONGEST_SIDE
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Port

_PIXEL_TYPES = ("float32", "float16", "uint8")
# An axis that is shorter than this is not taken for the height or the width of an image.
_SHORTEST_IMAGE_SIDE = 8
# Two static axes of at least this length are taken for an image's sides. MNIST's sides are 28.
_SHORTEST_USUAL_SIDE = 28
# Any of these keys can make the output's size depend on the image.
_DYNAMIC_SIZE_KEYS = (
    "resize.max_width",
    "pad.stride",
    "pad.margins",
    "per_request",
    "pad.axes",
    "pad.sides",
    "resize.mode",
)


class _InputShape(NamedTuple):
    """Holds the meaning of the axes of an image input. A dynamic length is -1."""

    # None if every axis is dynamic, so that any layout fits.
    layout: str | None
    channels: int
    # The lengths of the axes other than the batch and the channels.
    extent: tuple[int, ...]


def _read_shape(port: Port, is_signal: bool) -> _InputShape | None:
    """Return the meaning of an input's axes, or None if it cannot be an image or a signal."""
    rank = len(port.shape)
    allowed_ranks = (2, 3) if is_signal else (3, 4, 5)
    if rank not in allowed_ranks or port.dtype not in _PIXEL_TYPES:
        return None
    # `axes` counts the axes other than the batch and the channels.
    if is_signal:
        axes = 1
    elif rank == 5:
        axes = 3
    else:
        axes = 2
    has_batch_axis = rank > axes + 1
    # `shape` is the shape of one image, without the batch axis.
    shape = port.shape[-axes - 1 :]
    if set(shape) == {-1}:
        return _InputShape(None, -1, shape[1:]) if has_batch_axis else None

    if axes == 2 and has_batch_axis:
        # Some exports have a fixed size but a dynamic number of channels, as [N, C, 224, 224] has.
        if shape[0] == -1 and min(shape[1:]) >= _SHORTEST_USUAL_SIDE:
            return _InputShape("chw", -1, shape[1:])
        if shape[-1] == -1 and min(shape[:-1]) >= _SHORTEST_USUAL_SIDE:
            return _InputShape("hwc", -1, shape[:-1])

    layout = _find_layout(shape, axes)
    if layout is None:
        return None
    channel_axis = tensors.channel_axis(layout, axes)
    channels = shape[channel_axis]
    extent = shape[:channel_axis] + shape[channel_axis + 1 :]
    is_flat = not is_signal and any(0 <= side < _SHORTEST_IMAGE_SIDE for side in extent[-2:])
    # Without three channels, only a batch axis and long sides show that this is an image.
    if channels != 3 and (is_flat or not has_batch_axis):
        return None
    return _InputShape(layout, channels, extent)


def _find_layout(shape: tuple[int, ...], axes: int) -> str | None:
    """Return the layout of one image's shape, or None if no static axis can hold the channels.

    An axis of length 3 holds the channels. If there is none, the shortest axis does.
    """
    layouts = ("chw", "tchw", "hwc") if axes == 3 else ("chw", "hwc")
    channels_by_layout = {}
    for layout in layouts:
        channels = shape[tensors.channel_axis(layout, axes)]
        if channels == 3:
            return layout
        if channels != -1:
            channels_by_layout[layout] = channels
    if not channels_by_layout:
        return None
    return min(channels_by_layout, key=lambda name: channels_by_layout[name])


def find_image_input(inputs: Sequence[Port], name: str, is_signal: bool = False) -> Port:
    """Return the network's image input. Raises InputError unless all its inputs can be fed."""
    candidates = [port for port in inputs if port.name not in tensors.SECOND_INPUTS]
    images = [port for port in candidates if _read_shape(port, is_signal)]
    if not images:
        raise InputError(
            f"{name} has no image input: it takes {describe(inputs) or 'nothing'}. An image input "
            "is float32, float16 or uint8, and has the shape [N,3,H,W] or [N,H,W,3]. It may lack "
            "N, have other channels, or have a depth. For [N,C,L] or [N,L,C], add --input signal."
        )
    if len(candidates) > 1:
        others = [port for port in candidates if port != images[0]]
        raise InputError(
            f"{name} also takes {describe(others)}, which preprocessing cannot supply. Export it "
            f"with no other inputs than the image and {', '.join(tensors.SECOND_INPUTS)}."
        )
    return images[0]


def input_layer(image: Port, name: str, base: Spec, with_explicit: Settings) -> Layer:
    """Return the settings that follow from the input's size, type and layout.

    Args:
        image: The network's image input.
        name: The network's file, for messages.
        base: The preset and any imported settings, which the new layer overrides.
        with_explicit: The settings of `base`, with the user's own settings on top.
    """
    requested = with_explicit.spec
    shape = _read_shape(image, requested.input == "signal")
    assert shape
    values: dict[str, Any] = {"tensor.dtype": image.dtype}
    input_kind: str = requested.input
    if len(shape.extent) == 3:
        if not with_explicit.layer_of("input"):
            input_kind = _clip_or_volume(shape, image, name)
        values["input"] = input_kind
        depth = shape.extent[0]
        if depth != -1 and input_kind in ("clip", "volume"):
            values["clip.frames" if input_kind == "clip" else "resize.depth"] = depth
    has_pictures = input_kind not in ("volume", "signal")
    if shape.channels == 1 and has_pictures and not requested.channels:
        values["tensor.color"] = "gray"
    elif shape.channels not in (-1, 3):
        values["channels"] = shape.channels
    if shape.layout:
        values["tensor.layout"] = shape.layout
    if image.dtype == "uint8":
        # A network that takes uint8 does its own normalising.
        values |= {"tensor.mean": 0, "tensor.std": 1}
    values |= _size_settings(image, shape, base, with_explicit)
    return Layer(name, values, explicit=False)


def _clip_or_volume(shape: _InputShape, image: Port, name: str) -> str:
    """Tell a clip, which has a few colour frames, from a volume, which has many grey slices."""
    depth, height, _ = shape.extent
    is_static = -1 not in (depth, height)
    if shape.channels == 3 and (shape.layout == "tchw" or (is_static and 2 * depth < height)):
        return "clip"
    if shape.channels != 3 and is_static and 2 * depth >= height:
        return "volume"
    raise InputError(
        f"{name} takes {describe([image])}, which may be a clip or a volume. Add --input clip or "
        "--input volume."
    )


def _size_settings(
    image: Port, shape: _InputShape, base: Spec, with_explicit: Settings
) -> dict[str, Any]:
    """Return the settings that give the network the height and the width that it takes."""
    width = shape.extent[-1]
    height = shape.extent[-2] if len(shape.extent) > 1 else -1
    fits_height = with_explicit.spec.resize.mode == "fit_height"
    values: dict[str, Any] = {}
    if height != -1:
        values[NETWORK_HEIGHT] = height
    if width != -1:
        values[NETWORK_WIDTH] = width
    elif fits_height and not with_explicit.is_explicit("resize.width"):
        # A text recogniser cannot read a line that was squeezed, and this one takes any width.
        values["resize.max_width"] = LONGEST_SIDE
    if height == width == -1:
        return values
    # The input has a static size, so settings that follow each image's size must change.
    values["pad.stride"] = None
    if base.resize.mode == "not_smaller" and not base.crop:
        # The image is padded to the static size, in the way that DETR pads its own batches.
        values |= {"resize.mode": "not_larger", "resize.max_size": None}
        values |= {"pad.sides": "one-sided", "pad.after_normalize": image.dtype != "uint8"}
    elif base.resize.mode in ("least_change", "at_least"):
        values["resize.mode"] = "stretch"
    return values


def check_fit(settings: Settings, spec: Spec, inputs: Sequence[Port], name: str) -> None:
    """Refuse a spec whose preprocessing makes tensors that the network cannot take."""
    image = find_image_input(inputs, name, spec.input == "signal")
    if key := _mismatching_key(settings, spec, image):
        raise InputError(
            f"{settings.describe(key)} contradicts {name}, whose input is {describe([image])}. "
            "Remove the setting, or export the model to match."
        )
    has_batch_axis = len(image.shape) == spec.axes + 2
    if has_batch_axis and image.shape[0] > 1 and -1 in spec.extent:
        raise InputError(
            f"{name} takes exactly {image.shape[0]} images at once, but these settings give "
            "each image its own size. Pad to a fixed size, or export with a batch of 1."
        )
    for port in inputs:
        if port != image and (problem := _problem_with_second_input(port, spec)):
            raise InputError(f"Cannot feed {describe([port])} of {name}: {problem}.")


def _mismatching_key(settings: Settings, spec: Spec, image: Port) -> str | None:
    """Return the key that makes the tensor differ from the network's input, if one does."""
    shape = _read_shape(image, spec.input == "signal")
    if shape is None or len(shape.extent) != spec.axes:
        return "input"
    if shape.channels not in (-1, spec.tensor_channels):
        return "channels" if settings.is_explicit("channels") else "tensor.color"
    if spec.tensor.dtype != image.dtype:
        return "tensor.dtype"
    if shape.layout not in (None, spec.tensor.layout):
        return "tensor.layout"
    # The sides are compared from the last axis, because a signal has only a width.
    sides = zip(("width", "height", "depth"), shape.extent[::-1], spec.extent[::-1], strict=False)
    for side, expected, actual in sides:
        if expected in (-1, actual):
            continue
        if side == "depth" and spec.input == "clip":
            size_key = "clip.frames"
        else:
            size_key = f"crop.{side}" if spec.crop else f"resize.{side}"
        # Of the keys that can cause the difference, the message names one that the user set.
        suspects = _DYNAMIC_SIZE_KEYS if actual == -1 else (size_key, "pad.margins")
        return next(filter(settings.is_explicit, suspects), size_key)
    return None


def _problem_with_second_input(port: Port, spec: Spec) -> str | None:
    """Say why the preprocessing cannot feed an input such as `pixel_mask`, if it cannot."""
    shape_without_batch = port.shape[1:]
    if port.name == tensors.PIXEL_MASK:
        if len(shape_without_batch) != 2:
            return "a mask has the shape [N,H,W]"
        if spec.pads and -1 not in shape_without_batch and shape_without_batch != spec.canvas:
            return "a padded image needs a mask of its own size"
        return None
    if shape_without_batch not in ((2,), (-1,)):
        return "it must have the shape [N,2]"
    if (spec.pads or spec.crop) and port.name == tensors.ORIG_TARGET_SIZES:
        ignored = "padding" if spec.pads else "crop"
        return f"the model would map its boxes back without the {ignored}; use --preset rtdetr"
    return None
