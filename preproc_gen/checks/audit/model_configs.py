"""This module reads what an audit needs from a Triton model's config."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from preproc_gen.checks.audit.subject import NotAPreprocessor, Size
from preproc_gen.protocol.configs import numpy_type
from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.protocol.tensors import PIXELS, UINT8_CANVAS


def backend_of(config: Any) -> str:
    """Return a model's backend. An older config names only a platform, like `tensorrt_plan`."""
    return config.backend or config.platform.partition("_")[0]


def describe_tensors(tensors: Sequence[Any]) -> str:
    """Return the names, types and shapes of a config's inputs or outputs."""
    return ", ".join(
        f"'{tensor.name}' {numpy_type(tensor)} {list(tensor.dims)}" for tensor in tensors
    )


def may_hold_pixels(tensor: Any) -> bool:
    """Return whether a config's input or output could be an image with three channels."""
    dims = list(tensor.dims)
    is_numeric = numpy_type(tensor) not in ("object", "bool", "unknown")
    if not is_numeric or len(dims) not in (3, 4):
        return False
    # The channels come first or last, and -1 stands for any length.
    return dims[-3] in (3, -1) or dims[-1] in (3, -1)


def _may_hold_file(tensor: Any) -> bool:
    """Return whether a config's input could be a file: a string, or any number of uint8."""
    dims, dtype = list(tensor.dims), numpy_type(tensor)
    return len(dims) <= 2 and (dtype == "object" or (dtype == "uint8" and dims[-1:] == [-1]))


def _choose_tensor(
    model: str, kind: str, tensors: Sequence[Any], candidates: list[Any], name: str | None
) -> Any:
    """Return the one candidate, or the one that the user named. `kind` is input or output."""
    if name:
        names = [tensor.name for tensor in tensors]
        if name not in names:
            raise InputError(f"'{model}' has no {kind} '{name}'. {suggest(name, names)}")
        candidates = [tensor for tensor in candidates if tensor.name == name]
    if not candidates:
        reason = f"no {kind} holds an image; it has {describe_tensors(tensors)}"
        raise NotAPreprocessor(model, reason)
    if len(candidates) > 1:
        raise InputError(
            f"Several {kind}s of '{model}' could hold the image: {describe_tensors(candidates)}. "
            f"Choose one with --{kind}-name."
        )
    return candidates[0]


def image_output_name(config: Any, name: str | None) -> str:
    """Return the name of the output that holds the image. `name` is the user's choice, if any."""
    candidates = [tensor for tensor in config.output if may_hold_pixels(tensor)]
    if not name and {tensor.name for tensor in candidates} == {PIXELS, UINT8_CANVAS}:
        # A generated step also returns its canvas before normalising, for a fused network.
        return PIXELS
    return _choose_tensor(config.name, "output", config.output, candidates, name).name


@dataclass(frozen=True)
class ImageInput:
    """Describes the input that takes the image, and builds its tensor."""

    name: str
    dtype: str
    # Its shape, including any batch axis. -1 stands for any length.
    shape: Sequence[int]
    # Whether it takes pixels, and not an image file.
    raw: bool
    takes_bgr: bool

    @classmethod
    def of(cls, config: Any, name: str | None, takes_bgr: bool) -> "ImageInput":
        """Find the image input in a config. `name` is the user's choice, if any."""
        candidates = [
            tensor for tensor in config.input if _may_hold_file(tensor) or may_hold_pixels(tensor)
        ]
        tensor = _choose_tensor(config.name, "input", config.input, candidates, name)
        shape = [-1, *tensor.dims] if config.max_batch_size > 0 else list(tensor.dims)
        return cls(tensor.name, numpy_type(tensor), shape, may_hold_pixels(tensor), takes_bgr)

    @property
    def _is_channels_first(self) -> bool:
        return self.raw and self.shape[-3] == 3 and self.shape[-1] != 3

    @property
    def fixed_size(self) -> Size | None:
        """Return the only height and width that this input accepts, or None."""
        if not self.raw:
            return None
        height, width = self.shape[-2:] if self._is_channels_first else self.shape[-3:-1]
        return None if -1 in (height, width) else (height, width)

    def tensor(self, image: bytes | np.ndarray) -> np.ndarray:
        """Return a file or RGB pixels as this input's tensor, repeated to fill a fixed batch."""
        if isinstance(image, np.ndarray):
            sample = (image[..., ::-1] if self.takes_bgr else image).astype(self.dtype)
            if self._is_channels_first:
                sample = sample.transpose(2, 0, 1)
        elif self.dtype == "object":
            sample = np.array([image], object)
        else:
            sample = np.frombuffer(image, np.uint8)
        batch_shape = [max(length, 1) for length in self.shape[: len(self.shape) - sample.ndim]]
        return np.ascontiguousarray(np.broadcast_to(sample, (*batch_shape, *sample.shape)))


def refuse_other_inputs(model: str, inputs: Sequence[Any]) -> None:
    """Raise an error if a model has required inputs beside the image."""
    if inputs:
        raise InputError(
            f"'{model}' also needs {describe_tensors(inputs)}, but an audit sends only an image. "
            "Audit an ensemble whose earlier steps compute those, or use `verify` if preproc-gen "
            "wrote this model."
        )
