"""Padding, normalising and the mask."""

from typing import Any

from nvidia.dali import fn, types

from preproc_gen.build.engines.dali.geometry import Sizes
from preproc_gen.build.engines.dali.nodes import DALI_TYPES, Node, cast, constant
from preproc_gen.protocol.tensors import DALI_BORDERS
from preproc_gen.spec.model import Spec


def to_tensor(spec: Spec, image: Node, sizes: Sizes, requested_fill: Node | None) -> Node:
    """What the network receives, from the resized uint8 image in the tensor's channel order."""
    pad, tensor = spec.pad, spec.tensor
    output = {"dtype": DALI_TYPES[tensor.dtype], "output_layout": tensor.layout.upper()}
    scaling = {
        "mean": [float(mean * tensor.divide_by) for mean in spec.mean],
        "std": [float(std * tensor.divide_by) for std in spec.std],
    }
    if not spec.pads:
        return fn.crop_mirror_normalize(image, **scaling, **output)

    fill = [float(value) for value in spec.fill[:: -1 if tensor.color == "bgr" else 1]]
    if pad.border == "constant" and not pad.margins and requested_fill is None:
        if not pad.after_normalize:
            # The fused operator writes its fill after normalising.
            fill = [(v - mean) / std for v, mean, std in zip(fill, *scaling.values(), strict=True)]
        crop = _padding_crop(spec, sizes)
        return fn.crop_mirror_normalize(image, fill_values=fill, **crop, **scaling, **output)

    if pad.after_normalize:
        image, scaling = fn.crop_mirror_normalize(image, output_layout="HWC", **scaling), {}
    if requested_fill is None:
        image = _placed(image, sizes, DALI_BORDERS[pad.border], fill)
    else:
        colour = requested_fill[::-1] if tensor.color == "bgr" else requested_fill
        outside = fn.expand_dims(mask(spec, sizes) == 0, axes=2)
        image = _placed(image, sizes, "pad", [0.0]) + outside * colour
    return fn.crop_mirror_normalize(image, **scaling, **output)


def _padding_crop(spec: Spec, sizes: Sizes) -> dict[str, Any]:
    position = 0.5 if spec.pad.sides == "two-sided" else 0.0
    return {
        "crop": cast(sizes.canvas, "float32") if -1 in spec.canvas else spec.canvas,
        "crop_pos_x": position,
        "crop_pos_y": position,
        # The anchor is negative, so truncating it leaves the odd pixel at the bottom and right.
        "rounding": "truncate" if spec.pad.odd_pixel == "end" else "round",
        "out_of_bounds_policy": "pad",
    }


def _placed(content: Node, sizes: Sizes, policy: str, fill: list[float]) -> Node:
    return fn.slice(
        content,
        start=cast(-sizes.offset, "int32"),
        shape=cast(sizes.canvas, "int32"),
        axes=[0, 1],
        out_of_bounds_policy=policy,
        **({"fill_values": fill} if policy == "pad" else {}),
    )


def ones(spec: Spec, shape: Node | tuple[int, ...]) -> Node:
    seed = constant([[1]], "uint8")
    return fn.pad(
        seed.gpu() if spec.serving.device == "gpu" else seed,
        axes=(0, 1),
        shape=shape,
        fill_value=1.0,
    )


def mask(spec: Spec, sizes: Sizes) -> Node:
    """1 on the image and 0 on its padding, as uint8."""
    if not spec.pads:
        return ones(spec, cast(sizes.canvas, "int32"))
    return _placed(ones(spec, cast(sizes.resized, "int32")), sizes, "pad", [0.0])


def as_bgr(image: Node) -> Node:
    return fn.color_space_conversion(image, image_type=types.RGB, output_type=types.BGR)


def as_gray(image: Node, formula: str) -> Node:
    """In each library's own fixed point, which DALI's conversion does not round as."""
    bits, weights = (15, (9798, 19235, 3735)) if formula == "opencv" else (16, (19595, 38470, 7471))
    red, green, blue = (image[:, :, index : index + 1] * weights[index] for index in range(3))
    return cast((red + green + blue + (1 << bits - 1)) // (1 << bits), "uint8")
