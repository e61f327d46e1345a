"""This module maps flags to spec keys, and finds the flags that turn one spec into another."""

import shlex
from collections.abc import Mapping
from typing import Any

from preproc_gen.resolve.settings import flatten, show
from preproc_gen.spec.model import Spec

# The key that each flag sets to its value.
VALUE_FLAGS = {
    "preset": "preset",
    "name": "name",
    "pad": "pad.sides",
    "stride": "pad.stride",
    "fill": "pad.fill",
    "border": "pad.border",
    "input": "input",
    "input_dtype": "input_dtype",
    "channels": "channels",
    "frames": "clip.frames",
    "depth": "resize.depth",
    "filter": "resize.filter",
    "engine": "engine",
    "layout": "tensor.layout",
    "dtype": "tensor.dtype",
    "color": "tensor.color",
    "mean": "tensor.mean",
    "std": "tensor.std",
    "device": "serving.device",
    "triton": "serving.triton",
    "model": "model.path",
    "decoder": "model.decoder",
    "labels": "model.labels",
    "cores": "serving.cores",
    "accelerator": "model.accelerator",
    "precision": "model.precision",
    "tile": "tiles.size",
    "overlap": "tiles.overlap",
}
# The keys that each flag without a value sets.
SWITCHES: dict[str, dict[str, Any]] = {
    "stretch": {"resize.mode": "stretch"},
    "no_upscale": {"resize.upscale": False},
    "mask": {"tensor.mask": True},
    "kubernetes": {"kubernetes": {}},
    "fuse": {"model.fuse": True},
    "no_fuse": {"model.fuse": False},
    "multi_label": {"model.multi_label": True},
    "model_control": {"serving.model_control": True},
    "base64": {"serving.base64": True},
}


def preprocessing_of(spec: Spec) -> dict[str, Any]:
    """Return every key that decides the values in an RGB photo's tensor."""
    content = spec.model_dump(mode="json", include={"resize", "crop", "pad", "tensor"})
    values = {"resize.multiple": None, "resize.max_width": None} | flatten(content, "the spec")
    values["decode.gray"] = spec.decode.gray
    values["decode.alpha"] = spec.decode.alpha
    del values["tensor.mask"]
    return values


def differences(first: Spec, second: Spec) -> dict[str, tuple[Any, Any]]:
    """Return the two values of each preprocessing key in which two specs differ."""
    old, new = preprocessing_of(first), preprocessing_of(second)

    def differs(key: str) -> bool:
        has_same_scale = first.tensor.divide_by == second.tensor.divide_by
        if key in ("tensor.mean", "tensor.std") and has_same_scale:
            # A mean or a std that was measured from a transform is not exact.
            tolerance = 1e-5 * min(second.tensor.std)
            pairs = zip(old[key], new[key], strict=False)
            return any(abs(old_value - new_value) > tolerance for old_value, new_value in pairs)
        return key not in old or old[key] != new[key]

    return {key: (old.get(key), new[key]) for key in new if differs(key)}


def show_differences(changed: Mapping[str, tuple[Any, Any]], first: str, second: str) -> str:
    """Describe the result of `differences`. `first` and `second` name the two sides."""
    lines = [f"The preprocessing of {first} differs from that of {second}:"]
    for key, (first_value, second_value) in changed.items():
        lines.append(
            f"  {key}: {first} uses {show(first_value)}, but {second} uses {show(second_value)}"
        )
    return "\n".join(lines)


def as_flags(values: Mapping[str, Any]) -> str:
    """Return the flags of `generate` that set these keys, quoted for a shell."""
    flag_by_key = {key: flag for flag, key in VALUE_FLAGS.items()}
    words = []
    for key, value in values.items():
        text = _flag_text(value)
        # A value that begins with '-' would be taken for another flag.
        if key in flag_by_key and value is not None and not text.startswith("-"):
            words += [f"--{flag_by_key[key].replace('_', '-')}", text]
        else:
            words += ["--set", f"{key}={text}"]
    return shlex.join(words)


def _flag_text(value: Any) -> str:
    """Format a value for a flag, with all the digits that a float32 has."""
    if isinstance(value, list | tuple):
        if len(set(value)) == 1:
            return _flag_text(value[0])
        return ",".join(map(_flag_text, value))
    return f"{value:.9g}" if isinstance(value, float) else show(value)
