"""Making the preprocessing fit the network's inputs."""

from collections.abc import Sequence
from typing import Any

from preproc_gen import tensors
from preproc_gen.errors import InputError
from preproc_gen.network import describe
from preproc_gen.resolve.settings import NETWORK_HEIGHT, NETWORK_WIDTH, Layer, Settings
from preproc_gen.spec.model import Port, Spec

_SIZE_KEYS = ("pad.stride", "pad.margins", "per_request", "pad.axes", "pad.sides", "resize.mode")


def find_image(inputs: Sequence[Port], name: str) -> Port:
    others = [port for port in inputs if port.name not in tensors.SECOND_INPUTS]
    images = [
        port
        for port in others
        if len(port.shape) in (3, 4)
        and (3 in (port.shape[-3], port.shape[-1]) or port.shape[1:] == (-1, -1, -1))
        and port.dtype in ("float32", "float16", "uint8")
    ]
    if not images:
        raise InputError(
            f"{name} has no image input: it takes {describe(inputs) or 'nothing'}. An image input "
            "is float32, float16 or uint8, of shape [N,3,H,W] or [N,H,W,3], with or without N."
        )
    if len(others) > 1:
        unfed = [port for port in others if port != images[0]]
        raise InputError(
            f"{name} also takes {describe(unfed)}, which preprocessing cannot supply. Export it "
            f"with no other inputs than {', '.join(tensors.SECOND_INPUTS)}."
        )
    return images[0]


def _layout_and_size(image: Port) -> tuple[str | None, tuple[int, ...]]:
    first, middle, last = image.shape[-3:]
    if first == 3:
        return "chw", (middle, last)
    return ("hwc", (first, middle)) if last == 3 else (None, (-1, -1))


def facts(image: Port, name: str, below: Spec) -> Layer:
    """The network's size, type and layout, to go over the settings `below`."""
    layout, (height, width) = _layout_and_size(image)
    values: dict[str, Any] = {"tensor.dtype": image.dtype}
    if layout:
        values["tensor.layout"] = layout
    if image.dtype == "uint8":
        # Such a network normalises for itself.
        values |= {"tensor.mean": 0, "tensor.std": 1}
    sides = ((NETWORK_HEIGHT, height), (NETWORK_WIDTH, width))
    values |= {key: length for key, length in sides if length != -1}
    if height != -1 or width != -1:
        values["pad.stride"] = None
        if below.resize.mode == "not_smaller" and not below.crop:
            # What DETR's own batches look like, at the one size that this export takes.
            values |= {"resize.mode": "not_larger", "resize.max_size": None}
            values |= {"pad.sides": "one-sided", "pad.after_normalize": image.dtype != "uint8"}
        elif below.resize.mode == "least_change":
            values["resize.mode"] = "stretch"
    return Layer(name, values, typed=False)


def check_fit(settings: Settings, spec: Spec, inputs: Sequence[Port], name: str) -> None:
    """Refuse a typed setting that the network cannot take."""
    image = find_image(inputs, name)
    layout, size = _layout_and_size(image)
    blamed = None
    if spec.tensor.dtype != image.dtype:
        blamed = "tensor.dtype"
    elif layout not in (None, spec.tensor.layout):
        blamed = "tensor.layout"
    for side, wanted, made in zip(("height", "width"), size, spec.canvas, strict=True):
        if wanted not in (-1, made):
            own = f"crop.{side}" if spec.crop else f"resize.{side}"
            suspects = _SIZE_KEYS if made == -1 else (own, "pad.margins")
            blamed = blamed or next((key for key in suspects if settings.typed(key)), own)
    if blamed:
        raise InputError(
            f"{settings.describe(blamed)} contradicts {name}, whose input is {describe([image])}. "
            "Remove the setting, or export the model to match."
        )
    if len(image.shape) == 4 and image.shape[0] > 1 and -1 in spec.canvas:
        raise InputError(
            f"{name} takes exactly {image.shape[0]} images at once, but these settings give "
            "each image its own size. Pad to a fixed size, or export with a batch of 1."
        )
    for port in inputs:
        if port != image:
            _check_second_input(port, spec, name)


def _check_second_input(port: Port, spec: Spec, name: str) -> None:
    dims = port.shape[1:]
    problem = None
    if port.name == tensors.PIXEL_MASK:
        if len(dims) != 2:
            problem = "a mask has the shape [N,H,W]"
        elif spec.pads and -1 not in dims and dims != spec.canvas:
            problem = "a padded image needs a mask of its own size"
    elif dims not in ((2,), (-1,)):
        problem = "it must have the shape [N,2]"
    elif (spec.pads or spec.crop) and port.name == tensors.ORIG_TARGET_SIZES:
        ignored = "padding" if spec.pads else "crop"
        problem = f"the model would map its boxes back without the {ignored}; use --preset rtdetr"
    if problem:
        raise InputError(f"Cannot feed {describe([port])} of {name}: {problem}.")
