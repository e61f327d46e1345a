"""This module lists the usual ways to preprocess an image, which `eval --search` tries.

Such a way is called a convention. Each of its parts is given as the spec keys that it sets.
"""

from typing import Any

from preproc_gen.spec.model import Spec

Settings = dict[str, Any]

_FILTERS = ("opencv_linear", "opencv_area_linear", "pillow_bilinear", "pillow_bicubic")
# Each scaling has a divisor, and then a mean and a std for red, green and blue.
_SCALINGS: dict[str, tuple[float, list[float], list[float]]] = {
    "0 to 1": (255, [0] * 3, [1] * 3),
    "0 to 255": (1, [0] * 3, [1] * 3),
    "-1 to 1": (255, [0.5] * 3, [0.5] * 3),
    "ImageNet": (255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "CLIP": (255, [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),
    "Caffe": (1, [123.68, 116.779, 103.939], [1] * 3),
}


def normalizations(spec: Spec) -> dict[tuple[str, str], Settings]:
    """Return the settings for each pair of a channel order and a scaling."""
    orders = ("gray",) if spec.tensor.color == "gray" else ("rgb", "bgr")
    choices = {}
    for order in orders:
        for name, (divisor, mean, std) in _SCALINGS.items():
            # A scaling that differs by colour does not apply to a single channel.
            if order == "gray" and len(set(mean)) > 1:
                continue
            choices[order, name] = {
                "tensor.color": order,
                "tensor.divide_by": divisor,
                "tensor.mean": mean[::-1] if order == "bgr" else mean,
                "tensor.std": std[::-1] if order == "bgr" else std,
            }
    return choices


def geometries(spec: Spec, may_crop: bool) -> dict[str, Settings]:
    """Return the settings for each way to fit an image to the network, the most usual first.

    `may_crop` is for classifiers. A detector would miss the objects that a crop removes.
    """
    height, width = spec.canvas
    if -1 in spec.canvas:
        height, width = spec.resize.height, spec.resize.width
    choices: dict[str, Settings] = {}
    if may_crop:
        for kept_fraction in (0.875, 1):
            choices[f"crop {kept_fraction:.0%}"] = {
                "resize.mode": "not_smaller",
                "resize.rounding": "floor",
                "resize.height": int(height / kept_fraction),
                "resize.width": int(width / kept_fraction),
                "crop.height": height,
                "crop.width": width,
                "pad.sides": "none",
            }
    size = {"resize.height": height, "resize.width": width, "crop": None}
    # 114 is the grey that YOLO models pad with.
    fills = (114,) if may_crop else (114, 0)
    for fill in fills:
        for name, sides in (("centred", "two-sided"), ("corner", "one-sided")):
            padding = {"pad.sides": sides, "pad.fill": fill, "pad.after_normalize": False}
            choices[f"{name} on {fill}"] = {"resize.mode": "not_larger", **size, **padding}
    choices["stretch"] = {"resize.mode": "stretch", **size, "pad.sides": "none"}
    return choices


def filters() -> dict[str, Settings]:
    """Return the settings for each resize filter, the most usual first."""
    return {name: {"resize.filter": name} for name in _FILTERS}
