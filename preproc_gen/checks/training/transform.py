"""This module loads the user's own transform, and calls it as a function from RGB to an array."""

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

# What the transform is called with, for each value of --takes.
_ARGUMENTS = {
    "pillow": "a Pillow image",
    "rgb": "an RGB array",
    "bgr": "a BGR array",
    "tensor": "a uint8 CHW tensor",
    "float-tensor": "a float CHW tensor from 0 to 1",
}
# These libraries treat an array as RGB, so an array gives the same result as a Pillow image.
_RGB_LIBRARIES = {"torchvision", "timm", "transformers"}


class TransformFailed(InputError):
    """The transform raised an error, or returned something that is not an image."""


@dataclass(frozen=True)
class Transform:
    """Holds a callable, its name for messages, and the value of --takes for its argument."""

    name: str
    function: Callable[..., Any]
    takes: str

    @classmethod
    def load(cls, target: str, takes: str | None = None) -> "Transform":
        """Import `file.py:NAME` or `module:NAME`, and try it once. This runs the user's code."""
        transform = cls(target, _import_callable(target), takes or "pillow")
        if not takes:
            return replace(transform, takes=transform._detect_argument())
        transform(scene(480, 640))
        return transform

    @property
    def argument_description(self) -> str:
        """Return a description of the transform's argument, such as "a Pillow image"."""
        return _ARGUMENTS[self.takes]

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """Return the transform's output, which has three axes with the channels first or last."""
        with _running_users_code(self.name):
            image, libraries = self._argument(rgb), _libraries_of(self.function)
            if "albumentations" in libraries:
                result = self.function(image=image, **_empty_targets(self.function))
            elif "transformers" in libraries:
                result = self.function(images=image)
            else:
                result = self.function(image)
            return self._extract_image(result)

    def tensor(self, rgb: np.ndarray, layout: str) -> np.ndarray:
        """Return the transform's output in the layout "chw" or "hwc"."""
        values = self(rgb)
        actual_layout = "chw" if values.shape[0] in (1, 3) else "hwc"
        is_ambiguous = values.shape[0] == values.shape[2]
        if actual_layout == layout or is_ambiguous:
            return values
        return np.moveaxis(values, 0, 2) if actual_layout == "chw" else np.moveaxis(values, 2, 0)

    def output_for_rgba(self, rgba: np.ndarray, layout: str) -> np.ndarray | None:
        """Return the output for an RGBA Pillow image, or None if the transform cannot take one."""
        if self.takes == "pillow":
            with suppress(TransformFailed):
                return self.tensor(rgba, layout)
        return None

    def _detect_argument(self) -> str:
        """Work out --takes by trying every kind of argument. Raise an error if it is unclear."""
        outputs, libraries = self._try_each_argument(), _libraries_of(self.function)
        if "transformers" in libraries:
            return "pillow"
        if libraries & _RGB_LIBRARIES:
            outputs.pop("rgb", None)
        elif "rgb" in outputs:
            or_pillow = ", or --takes pillow if it got Pillow images" if "pillow" in outputs else ""
            raise InputError(
                f"{self.name} takes an array, whose order of channels cannot be known. Add --takes "
                f"bgr if training read images with OpenCV, --takes rgb if they were RGB{or_pillow}."
            )
        if "tensor" in outputs:
            # A transform that is meant for whole numbers usually accepts floats too.
            outputs.pop("float-tensor", None)
        kinds = list(outputs)
        # The range of a float tensor cannot be detected, so the user must confirm it.
        has_candidate = bool(kinds) and kinds != ["float-tensor"]
        if has_candidate and all(_are_close(outputs[kinds[0]], outputs[kind]) for kind in kinds):
            return kinds[0]
        choices = [f"--takes {kind} ({_ARGUMENTS[kind]})" for kind in kinds or _ARGUMENTS]
        raise InputError(
            f"Cannot tell what kind of image {self.name} received in training. Add "
            f"{' or '.join(choices)}."
        )

    def _try_each_argument(self) -> dict[str, np.ndarray]:
        """Return the output for each kind of argument that the transform accepts."""
        kinds = ["pillow", "rgb"]
        if "torch" in sys.modules:
            kinds += ["tensor", "float-tensor"]
        outputs, failures = {}, []
        for kind in kinds:
            try:
                outputs[kind] = replace(self, takes=kind)(scene(480, 640))
            except TransformFailed as error:
                failures.append(f"\n  given {_ARGUMENTS[kind]}, {error}")
        if not outputs:
            reasons = "".join(failures)
            raise TransformFailed(f"{self.name} must turn one image into a tensor, but:{reasons}")
        return outputs

    def _argument(self, rgb: np.ndarray) -> Any:
        """Return a copy of the image, in the form that the transform takes."""
        if self.takes == "pillow":
            return Image.fromarray(rgb)
        if self.takes == "rgb":
            return rgb.copy()
        if self.takes == "bgr":
            return rgb[..., ::-1].copy()
        tensor = importlib.import_module("torch").from_numpy(rgb.transpose(2, 0, 1).copy())
        return tensor if self.takes == "tensor" else tensor / 255

    def _extract_image(self, result: Any) -> np.ndarray:
        """Return the image in a result: a processor returns a dict, and a letterbox a tuple."""
        image = result
        if isinstance(image, Mapping):
            image = image.get("pixel_values", image.get("image"))
        while isinstance(image, tuple | list) and image:
            image = image[0]
        if hasattr(image, "detach"):
            image = image.detach().cpu().numpy()
        if not isinstance(image, np.ndarray | Image.Image):
            raise TransformFailed(f"{self.name} returned a {type(result).__name__}, not an image")
        values = np.array(image)
        shape = values.shape
        if values.ndim == 4 and len(values) == 1:
            values = values[0]
        elif values.ndim == 2 and min(shape) > 1:
            values = values[None]
        has_channels = values.ndim == 3 and (values.shape[0] in (1, 3) or values.shape[2] in (1, 3))
        if not has_channels or values.dtype.kind not in "uif":
            raise TransformFailed(
                f"{self.name} returned {values.dtype} of shape {list(shape)}, not an image"
            )
        if not np.isfinite(values).all():
            raise TransformFailed(f"{self.name} returned NaN or infinity")
        return values


@contextmanager
def _running_users_code(description: str) -> Iterator[None]:
    """Keep the code's printing off standard output, and turn its errors into one line."""
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = ""
        if not frame.filename.startswith("<"):
            location = f" ({Path(frame.filename).name}, line {frame.lineno})"
        message = " ".join(str(error).split())[:300]
        raise TransformFailed(
            f"{description} raised {type(error).__name__}{location}: {message}"
        ) from error


def _import_callable(target: str) -> Any:
    """Run the file or import the module in `file.py:NAME` or `module:NAME`, and return NAME."""
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise InputError(f"{target}: write it as package.module:NAME or file.py:NAME.")
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"Cannot read {source}. Check the path.")
    # The code can then import its neighbours, as under `python file.py` or `python -m module`.
    sys.path.insert(0, str((Path(source).parent if is_file else Path()).resolve()))
    try:
        with _running_users_code(f"Importing {source}"):
            names = runpy.run_path(source) if is_file else vars(importlib.import_module(source))
    except TransformFailed as error:
        raise InputError(f"{error}. It runs in preproc-gen's own Python environment.") from error
    first_name, *attributes = name.split(".")
    if first_name not in names:
        public = [key for key, value in names.items() if callable(value) and key[0] != "_"]
        raise InputError(f"{source} has no '{first_name}'. {suggest(first_name, public)}")
    with _running_users_code(target):
        function = reduce(getattr, attributes, names[first_name])
    if not callable(function) or isinstance(function, type):
        kind = "a class" if callable(function) else f"a {type(function).__name__}"
        raise InputError(f"{target} is {kind}. Name a function, or an object that can be called.")
    return function


def _libraries_of(function: Any) -> set[str]:
    """Return the top-level packages that define a callable's class and its base classes."""
    return {base.__module__.partition(".")[0] for base in type(function).__mro__}


def _empty_targets(pipeline: Any) -> dict[str, list]:
    """Return the empty boxes, points and labels that an Albumentations pipeline may require."""
    processors = getattr(pipeline, "processors", {})
    labels = [
        name for processor in processors.values() for name in processor.params.label_fields or ()
    ]
    return {name: [] for name in (*processors, *labels)}


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two outputs differ by at most about two grey levels."""
    if first.shape != second.shape:
        return False
    return bool(np.abs(first - second.astype(float)).max() <= np.ptp(first) / 100)
