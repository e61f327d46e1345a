"""A spec as the settings.json of the Python engine's model, with nothing left to derive."""

import json
from dataclasses import asdict
from typing import Any

from preproc_gen.spec import signatures
from preproc_gen.spec.fields import Section
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

_SMOOTHING = ("bilinear", "bicubic", "lanczos")


def _fields(section: Section | None) -> dict[str, Any] | None:
    return None if section is None else dict(section)


def settings_file(spec: Spec) -> bytes:
    tensor, margins, name = spec.tensor, spec.pad.margins, spec.resize.filter
    smooths = name == "torchvision_antialias" or (
        name.startswith("pillow") and name.endswith(_SMOOTHING)
    )
    pairs = margins and {
        "depth": (margins.front, margins.back),
        "height": (margins.top, margins.bottom),
        "width": (margins.left, margins.right),
    }
    settings = {
        "input": spec.input,
        "input_dtype": spec.input_dtype,
        "axes": spec.axes,
        "per_request": spec.per_request,
        "limits": asdict(upload_limits(spec)),
        "decode": _fields(spec.decode),
        "clip": _fields(spec.clip),
        "resize": _fields(spec.resize),
        # Whether the vectorised form of Pillow's filters applies.
        "smooths": smooths and spec.input_dtype == "uint8",
        "crop": _fields(spec.crop),
        "pads": spec.pads,
        "pad": dict(spec.pad) | {"margins": pairs},
        "fill": spec.fill,
        "fixed_extent": -1 not in spec.extent,
        "color": tensor.color,
        "gray_formula": spec.gray_formula,
        "channels": spec.tensor_channels,
        "layout": tensor.layout,
        "dtype": tensor.dtype,
        "divide_by": tensor.divide_by,
        "mean": spec.mean,
        "std": spec.std,
        "outputs": {each.name: asdict(each) for each in signatures.preprocess_outputs(spec)},
    }
    return json.dumps(settings, indent=1).encode()
