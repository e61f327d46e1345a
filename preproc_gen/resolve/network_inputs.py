"""Making the preprocessing fit the network's inputs."""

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
_SIZE_KEYS = (
    "resize.max_width",
    "pad.stride",
    "pad.margins",
    "per_request",
    "pad.axes",
    "pad.sides",
    "resize.mode",
)


class _Form(NamedTuple):
    """How a network's input is laid out. The layout is None where every axis is open."""

    layout: str | None
    channels: int
    extent: tuple[int, ...]


def _form(port: Port, signal: bool) -> _Form | None:
    rank = len(port.shape)
    if rank not in ((2, 3) if signal else (3, 4, 5)) or port.dtype not in _PIXEL_TYPES:
        return None
    axes = 1 if signal else 3 if rank == 5 else 2
    shape = port.shape[-axes - 1 :]
    if set(shape) == {-1}:
        return _Form(None, -1, shape[1:]) if rank > axes + 1 else None
    places = {"chw": 0, "tchw": 1, "hwc": axes} if axes == 3 else {"chw": 0, "hwc": axes}
    # Three is taken for the channels wherever it stands. Otherwise they are the shortest axis.
    lengths = {layout: shape[place] for layout, place in places.items() if shape[place] != -1}
    layout = min(lengths, key=lambda each: (lengths[each] != 3, lengths[each]), default=None)
    if layout is None:
        return None
    place, channels = places[layout], lengths[layout]
    extent = shape[:place] + shape[place + 1 :]
    flat = not signal and any(0 <= side < 8 for side in extent[-2:])
    if channels != 3 and (flat or rank == axes + 1):
        return None
    return _Form(layout, channels, extent)


def find_image(inputs: Sequence[Port], name: str, signal: bool = False) -> Port:
    others = [port for port in inputs if port.name not in tensors.SECOND_INPUTS]
    images = [port for port in others if _form(port, signal)]
    if not images:
        raise InputError(
            f"{name} has no image input: it takes {describe(inputs) or 'nothing'}. An image input "
            "is float32, float16 or uint8, of shape [N,3,H,W] or [N,H,W,3], with or without N, or "
            "has other channels or a depth. For [N,C,L] or [N,L,C], add --input signal."
        )
    if len(others) > 1:
        unfed = [port for port in others if port != images[0]]
        raise InputError(
            f"{name} also takes {describe(unfed)}, which preprocessing cannot supply. Export it "
            f"with no other inputs than {', '.join(tensors.SECOND_INPUTS)}."
        )
    return images[0]


def _kind_of_stack(form: _Form, image: Port, name: str) -> str:
    """Frames are few and in colour. Slices are about as many as rows, and are not."""
    depth, height, _ = form.extent
    known = -1 not in (depth, height)
    if form.channels == 3 and (form.layout == "tchw" or (known and 2 * depth < height)):
        return "clip"
    if form.channels != 3 and known and 2 * depth >= height:
        return "volume"
    raise InputError(
        f"{name} takes {describe([image])}, which may be a clip or a volume. Add --input clip or "
        "--input volume."
    )


def facts(image: Port, name: str, below: Spec, with_explicit: Settings) -> Layer:
    """The network's size, type and layout, to go over the settings `below`.

    `with_typed` are those settings with what the user typed.
    """
    asked = with_explicit.spec
    form = _form(image, asked.input == "signal")
    assert form
    layout, depth = form.layout, form.extent[0]
    values: dict[str, Any] = {"tensor.dtype": image.dtype}
    if len(form.extent) == 3:
        kind = asked.input if with_explicit.layer_of("input") else _kind_of_stack(form, image, name)
        values["input"] = kind
        if depth != -1 and kind in ("clip", "volume"):
            values["clip.frames" if kind == "clip" else "resize.depth"] = depth
    pictures = values.get("input", asked.input) not in ("volume", "signal")
    if form.channels == 1 and pictures and not asked.channels:
        values["tensor.color"] = "gray"
    elif form.channels not in (-1, 3):
        values["channels"] = form.channels
    if layout:
        values["tensor.layout"] = layout
    if image.dtype == "uint8":
        # Such a network normalises for itself.
        values |= {"tensor.mean": 0, "tensor.std": 1}
    return Layer(name, values | _size_facts(image, form, below, with_explicit), explicit=False)


def _size_facts(image: Port, form: _Form, below: Spec, with_explicit: Settings) -> dict[str, Any]:
    asked, (*_, height, width) = with_explicit.spec, (-1, *form.extent)
    sides = ((NETWORK_HEIGHT, height), (NETWORK_WIDTH, width))
    values: dict[str, Any] = {key: length for key, length in sides if length != -1}
    if (
        asked.resize.mode == "fit_height"
        and width == -1
        and not with_explicit.is_explicit("resize.width")
    ):
        # A recogniser that takes any width reads nothing from a line that was squeezed.
        values["resize.max_width"] = LONGEST_SIDE
    if height != -1 or width != -1:
        values["pad.stride"] = None
        if below.resize.mode == "not_smaller" and not below.crop:
            # What DETR's own batches look like, at the one size that this export takes.
            values |= {"resize.mode": "not_larger", "resize.max_size": None}
            values |= {"pad.sides": "one-sided", "pad.after_normalize": image.dtype != "uint8"}
        elif below.resize.mode in ("least_change", "at_least"):
            values["resize.mode"] = "stretch"
    return values


def _misfit(settings: Settings, spec: Spec, image: Port) -> str | None:
    """The key that gives the network another tensor than it takes."""
    layout, channels, size = _form(image, spec.input == "signal") or _Form(None, -1, ())
    blamed = None
    if len(size) != spec.axes:
        blamed = "input"
    elif channels not in (-1, spec.tensor_channels):
        blamed = "channels" if settings.is_explicit("channels") else "tensor.color"
    elif spec.tensor.dtype != image.dtype:
        blamed = "tensor.dtype"
    elif layout not in (None, spec.tensor.layout):
        blamed = "tensor.layout"
    for side, wanted, made in zip(
        ("width", "height", "depth"), size[::-1], spec.extent[::-1], strict=False
    ):
        if wanted not in (-1, made):
            own = f"crop.{side}" if spec.crop else f"resize.{side}"
            own = "clip.frames" if side == "depth" and spec.input == "clip" else own
            suspects = _SIZE_KEYS if made == -1 else (own, "pad.margins")
            blamed = blamed or next((key for key in suspects if settings.is_explicit(key)), own)
    return blamed


def check_fit(settings: Settings, spec: Spec, inputs: Sequence[Port], name: str) -> None:
    """Refuse a typed setting that the network cannot take."""
    image = find_image(inputs, name, spec.input == "signal")
    if blamed := _misfit(settings, spec, image):
        raise InputError(
            f"{settings.describe(blamed)} contradicts {name}, whose input is {describe([image])}. "
            "Remove the setting, or export the model to match."
        )
    if len(image.shape) == spec.axes + 2 and image.shape[0] > 1 and -1 in spec.extent:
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
