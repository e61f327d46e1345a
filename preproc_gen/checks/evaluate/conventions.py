"""The usual ways to prepare an image, each as the keys that it sets."""

from collections.abc import Mapping
from typing import Any

from preproc_gen.spec.model import Spec

Choices = Mapping[str, Mapping[str, Any]]
_FILTERS = ("opencv_linear", "opencv_area_linear", "pillow_bilinear", "pillow_bicubic")
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_CLIP = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
# What each is divided by, and then its mean and std for red, green and blue.
_SCALINGS: dict[str, Any] = {
    "0 to 1": (255, [0] * 3, [1] * 3),
    "0 to 255": (1, [0] * 3, [1] * 3),
    "-1 to 1": (255, [0.5] * 3, [0.5] * 3),
    "ImageNet": (255, *_IMAGENET),
    "CLIP": (255, *_CLIP),
    "Caffe": (1, [123.68, 116.779, 103.939], [1] * 3),
}


def colourings(spec: Spec) -> dict[tuple[str, str], dict[str, Any]]:
    """By channel order and scaling."""
    orders = ("gray",) if spec.tensor.color == "gray" else ("rgb", "bgr")
    found = {}
    for order in orders:
        for name, (divisor, mean, std) in _SCALINGS.items():
            step = -1 if order == "bgr" else 1
            if order != "gray" or len({*mean}) == 1:
                values = {"tensor.color": order, "tensor.divide_by": divisor}
                found[order, name] = values | {
                    "tensor.mean": mean[::step],
                    "tensor.std": std[::step],
                }
    return found


def framings(spec: Spec, crops: bool) -> Choices:
    """The most usual first. Only a classifier can lose the edges."""
    height, width = (
        spec.canvas if -1 not in spec.canvas else (spec.resize.height, spec.resize.width)
    )
    sized = {"resize.height": height, "resize.width": width, "crop": None}
    found: dict[str, dict[str, Any]] = {}
    for share in (0.875, 1) if crops else ():
        found[f"crop {share:.0%}"] = {
            "resize.mode": "not_smaller",
            "resize.rounding": "floor",
            "resize.height": int(height / share),
            "resize.width": int(width / share),
            "crop.height": height,
            "crop.width": width,
            "pad.sides": "none",
        }
    for fill in (114,) if crops else (114, 0):
        for name, sides in (("centred", "two-sided"), ("corner", "one-sided")):
            padding = {"pad.sides": sides, "pad.fill": fill, "pad.after_normalize": False}
            found[f"{name} on {fill}"] = {"resize.mode": "not_larger", **sized, **padding}
    found["stretch"] = {"resize.mode": "stretch", **sized, "pad.sides": "none"}
    return found


def filters() -> Choices:
    return {name: {"resize.filter": name} for name in _FILTERS}
