"""The user's own callable, as a function from RGB pixels to an array."""

import importlib
import runpy
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.reference.scene import scene

_GIVEN = {
    "pillow": "a Pillow image",
    "rgb": "an RGB array",
    "bgr": "a BGR array",
    "tensor": "a uint8 CHW tensor",
    "float-tensor": "a float CHW tensor from 0 to 1",
}
# These libraries document an array as RGB, so whatever else they accept gives the same.
_RGB_LIBRARIES = ("torchvision", "timm", "transformers")


class TransformFailed(InputError):
    """It raised, or gave something that is no image."""


@contextmanager
def _users_code(what: str) -> Iterator[None]:
    """Its printing stays out of the command's output, and its errors become one line."""
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = (
            ""
            if frame.filename.startswith("<")
            else f" ({Path(frame.filename).name}, line {frame.lineno})"
        )
        text = " ".join(str(error).split())[:300]
        raise TransformFailed(f"{what} raised {type(error).__name__}{place}: {text}") from error


def _imported(target: str) -> Any:
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise InputError(f"{target}: write it as package.module:NAME or file.py:NAME.")
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"Cannot read {source}. Check the path.")
    # As `python file.py` and `python -m module` would find its neighbours.
    sys.path.insert(0, str((Path(source).parent if is_file else Path()).resolve()))
    try:
        with _users_code(f"Importing {source}"):
            names = runpy.run_path(source) if is_file else vars(importlib.import_module(source))
    except TransformFailed as error:
        raise InputError(f"{error}. It runs in preproc-gen's own Python environment.") from error
    first, *rest = name.split(".")
    if first not in names:
        known = [key for key, value in names.items() if callable(value) and key[0] != "_"]
        raise InputError(f"{source} has no '{first}'. {suggest(first, known)}")
    with _users_code(target):
        found = reduce(getattr, rest, names[first])
    if not callable(found) or isinstance(found, type):
        kind = "a class" if callable(found) else f"a {type(found).__name__}"
        raise InputError(f"{target} is {kind}. Name a function, or an object that can be called.")
    return found


def _libraries(function: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(function).__mro__}


def _no_targets(pipeline: Any) -> dict[str, list]:
    """An Albumentations pipeline that moves boxes or points wants them, and their labels."""
    processors = getattr(pipeline, "processors", {})
    labels = [name for each in processors.values() for name in each.params.label_fields or ()]
    return {name: [] for name in (*processors, *labels)}


@dataclass(frozen=True)
class Transform:
    name: str
    function: Callable[..., Any]
    takes: str

    @classmethod
    def load(cls, target: str, takes: str | None = None) -> "Transform":
        """Runs the user's code."""
        transform = cls(target, _imported(target), takes or "pillow")
        if not takes:
            return transform._with_what_it_takes()
        transform(scene(480, 640))
        return transform

    @property
    def given(self) -> str:
        return _GIVEN[self.takes]

    def _with_what_it_takes(self) -> "Transform":
        outputs, failures, libraries = {}, {}, _libraries(self.function)
        kinds = ["pillow", "rgb", *(["tensor", "float-tensor"] if "torch" in sys.modules else [])]
        for kind in kinds:
            try:
                outputs[kind] = replace(self, takes=kind)(scene(480, 640))
            except TransformFailed as error:
                failures[kind] = str(error)
        if not outputs:
            reasons = "".join(f"\n  given {_GIVEN[kind]}, {why}" for kind, why in failures.items())
            raise TransformFailed(f"{self.name} must turn one image into a tensor, but:{reasons}")
        if "transformers" in libraries:
            return self
        if libraries & set(_RGB_LIBRARIES):
            outputs.pop("rgb", None)
        elif "rgb" in outputs:
            also = ", or --takes pillow if it got Pillow images" if "pillow" in outputs else ""
            raise InputError(
                f"{self.name} takes an array, whose order of channels cannot be known. Add --takes "
                f"bgr if training read images with OpenCV, --takes rgb if they were RGB{also}."
            )
        if "tensor" in outputs:
            # A transform of whole numbers passes floats on too.
            outputs.pop("float-tensor", None)
        first, *others = outputs.values() or [np.zeros(0)]
        if list(outputs) in ([], ["float-tensor"]) or not all(
            _alike(first, each) for each in others
        ):
            choices = " or ".join(f"--takes {kind} ({_GIVEN[kind]})" for kind in outputs or _GIVEN)
            raise InputError(f"Say what training gave to {self.name}: {choices}.")
        return replace(self, takes=next(iter(outputs)))

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """Three axes, with the channels first or last."""
        with _users_code(self.name):
            image, libraries = self._argument(rgb), _libraries(self.function)
            if "albumentations" in libraries:
                result = self.function(image=image, **_no_targets(self.function))
            elif "transformers" in libraries:
                result = self.function(images=image)
            else:
                result = self.function(image)
            return self._image_in(result)

    def tensor(self, rgb: np.ndarray, layout: str) -> np.ndarray:
        values = self(rgb)
        own = "chw" if values.shape[0] in (1, 3) else "hwc"
        if own == layout or values.shape[0] == values.shape[2]:
            return values
        return np.moveaxis(values, *((0, 2) if own == "chw" else (2, 0)))

    def with_transparency(self, rgba: np.ndarray, layout: str) -> np.ndarray | None:
        """None unless it takes a transparent Pillow image, and makes the usual channels of it."""
        with suppress(TransformFailed):
            if self.takes == "pillow":
                return self.tensor(rgba, layout)
        return None

    def _argument(self, rgb: np.ndarray) -> Any:
        if self.takes == "pillow":
            return Image.fromarray(rgb)
        if self.takes in ("rgb", "bgr"):
            return rgb[..., :: 1 if self.takes == "rgb" else -1].copy()
        tensor = importlib.import_module("torch").from_numpy(rgb.transpose(2, 0, 1).copy())
        return tensor if self.takes == "tensor" else tensor / 255

    def _image_in(self, result: Any) -> np.ndarray:
        """Processors give a dict of batches, and letterboxes a tuple that begins with the image."""
        found = result
        if isinstance(found, Mapping):
            found = found.get("pixel_values", found.get("image"))
        while isinstance(found, tuple | list) and found:
            found = found[0]
        found = found.detach().cpu().numpy() if hasattr(found, "detach") else found
        if not isinstance(found, np.ndarray | Image.Image):
            raise TransformFailed(f"{self.name} returned a {type(result).__name__}, not an image")
        values = np.array(found)
        shape = values.shape
        values = values[0] if values.ndim == 4 and len(values) == 1 else values
        values = values[None] if values.ndim == 2 and min(shape) > 1 else values
        if values.ndim != 3 or not {1, 3} & {*values.shape[::2]} or values.dtype.kind not in "uif":
            raise TransformFailed(
                f"{self.name} returned {values.dtype} of shape {list(shape)}, not an image"
            )
        if not np.isfinite(values).all():
            raise TransformFailed(f"{self.name} returned NaN or infinity")
        return values


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Within about two grey levels."""
    return first.shape == second.shape and bool(
        np.abs(first - second.astype(float)).max() <= np.ptp(first) / 100
    )
