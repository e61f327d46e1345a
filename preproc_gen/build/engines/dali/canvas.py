"""This module pads and normalises the resized image, and builds the mask of the padding."""

from typing import Any

from nvidia.dali import fn, types

from preproc_gen.build.engines.dali.geometry import Sizes
from preproc_gen.build.engines.dali.nodes import DALI_TYPES, Node, cast, constant
from preproc_gen.protocol.tensors import DALI_BORDERS
from preproc_gen.spec.model import Spec

# For each library: the fractional bits of its fixed-point weights, and the weights of R, G and B.
_GRAY_FORMULAS = {"opencv": (15, (9798, 19235, 3735)), "pillow": (16, (19595, 38470, 7471))}


def to_tensor(spec: Spec, image: Node, sizes: Sizes, requested_fill: Node | None) -> Node:
    """Return the network's input. `image` is resized uint8, in the tensor's channel order."""
    pad, tensor = spec.pad, spec.tensor
    output = {"dtype": DALI_TYPES[tensor.dtype], "output_layout": tensor.layout.upper()}
    means = [float(mean * tensor.divide_by) for mean in spec.mean]
    stds = [float(std * tensor.divide_by) for std in spec.std]
    scaling = {"mean": means, "std": stds}
    is_unscaled = set(means) == {0} and set(stds) == {1}
    keeps_bytes = is_unscaled and (tensor.dtype, tensor.layout) == ("uint8", "hwc")
    if not spec.pads:
        if keeps_bytes and spec.resize.mode != "none":
            return image
        return fn.crop_mirror_normalize(image, **scaling, **output)

    fill = [float(value) for value in spec.fill]
    if tensor.color == "bgr":
        fill.reverse()
    if pad.border == "constant" and not pad.margins and requested_fill is None:
        is_gray_fill = len(set(fill)) == 1 and fill[0] in range(256)
        if keeps_bytes and is_gray_fill and spec.serving.device == "cpu" and -1 not in spec.canvas:
            return _paste_on_background(spec, image, sizes, int(fill[0]))
        # One operator pads, normalises and transposes. It writes its fill after normalising.
        if not pad.after_normalize:
            fill = [
                (level - mean) / std for level, mean, std in zip(fill, means, stds, strict=True)
            ]
        crop = _crop_that_pads(spec, sizes)
        return fn.crop_mirror_normalize(image, fill_values=fill, **crop, **scaling, **output)

    if pad.after_normalize:
        image = fn.crop_mirror_normalize(image, output_layout="HWC", **scaling)
        scaling = {}
    if requested_fill is None:
        image = _place_on_canvas(image, sizes, DALI_BORDERS[pad.border], fill)
    else:
        colour = requested_fill[::-1] if tensor.color == "bgr" else requested_fill
        is_padding = fn.expand_dims(mask(spec, sizes) == 0, axes=2)
        image = _place_on_canvas(image, sizes, "pad", [0.0]) + is_padding * colour
    return fn.crop_mirror_normalize(image, **scaling, **output)


def _paste_on_background(spec: Spec, image: Node, sizes: Sizes, level: int) -> Node:
    """Pad a uint8 image by copying whole rows, which is the fastest way on a CPU."""
    shape = (*spec.canvas, spec.tensor_channels)
    background = types.Constant(level, shape=shape, dtype=types.UINT8, layout="HWC", device="cpu")
    # The first row is the background's corner, (0, 0), and the second is the image's.
    corners = cast(constant([[0], [1]], "int32") * sizes.offset, "int32")
    return fn.multi_paste(background, image, out_anchors=corners, output_size=spec.canvas)


def _crop_that_pads(spec: Spec, sizes: Sizes) -> dict[str, Any]:
    """Return the arguments of a crop that is larger than the image, and so pads it."""
    position = 0.5 if spec.pad.sides == "two-sided" else 0.0
    return {
        "crop": cast(sizes.canvas, "float32") if -1 in spec.canvas else spec.canvas,
        "crop_pos_x": position,
        "crop_pos_y": position,
        # The anchor is negative, so truncating it leaves the odd pixel at the bottom and right.
        "rounding": "truncate" if spec.pad.odd_pixel == "end" else "round",
        "out_of_bounds_policy": "pad",
    }


def _place_on_canvas(content: Node, sizes: Sizes, border_policy: str, fill: list[float]) -> Node:
    fill_argument = {"fill_values": fill} if border_policy == "pad" else {}
    return fn.slice(
        content,
        start=cast(-sizes.offset, "int32"),
        shape=cast(sizes.canvas, "int32"),
        axes=[0, 1],
        out_of_bounds_policy=border_policy,
        **fill_argument,
    )


def ones(spec: Spec, shape: Node | tuple[int, ...]) -> Node:
    """Return a uint8 plane of ones on the spec's device."""
    one_pixel = constant([[1]], "uint8")
    if spec.serving.device == "gpu":
        one_pixel = one_pixel.gpu()
    return fn.pad(one_pixel, axes=(0, 1), shape=shape, fill_value=1.0)


def mask(spec: Spec, sizes: Sizes) -> Node:
    """Return a uint8 plane that is 1 on the image and 0 on its padding."""
    if not spec.pads:
        return ones(spec, cast(sizes.canvas, "int32"))
    return _place_on_canvas(ones(spec, cast(sizes.resized, "int32")), sizes, "pad", [0.0])


def as_bgr(image: Node) -> Node:
    """Convert an RGB image to BGR."""
    return fn.color_space_conversion(image, image_type=types.RGB, output_type=types.BGR)


def as_gray(image: Node, formula: str) -> Node:
    """Convert RGB to grey exactly as OpenCV or Pillow does. DALI rounds differently."""
    bits, weights = _GRAY_FORMULAS[formula]
    red, green, blue = (image[:, :, index : index + 1] * weights[index] for index in range(3))
    one = 1 << bits
    return cast((red + green + blue + one // 2) // one, "uint8")
