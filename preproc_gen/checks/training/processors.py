"""This module builds a transformers image processor from its config, so that it can be probed."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from preproc_gen.checks.training.transform import Transform
from preproc_gen.models.hub.cache import EXPORT_EXTRA_ADVICE
from preproc_gen.models.hub.files import CONFIG
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.importers.configs import PREPROCESSOR_CONFIG
from preproc_gen.resolve.importers.huggingface import MODEL_TYPE

# A pipeline can supply these outputs. Any other with "pixel" in its name is a further image.
_SUPPORTED_PIXEL_OUTPUTS = {"pixel_values", "pixel_mask"}
_ONE_TENSOR_ONLY = "A pipeline gives its model one image tensor, so it cannot use this processor."
# These sizes are odd, so that a processor that rounds sizes to a multiple changes them.
_ORDINARY_SIZES = ((601, 701), (841, 981))
# Rounding to a multiple of the patch size changes a side by at most this many pixels.
_MAX_PATCH_SIZE = 64
# An output that is this much longer than wide is a row of patches, not a picture.
_STRIP_ASPECT_RATIO = 50


def load_processor(config: Mapping[str, Any]) -> Transform:
    """Return the processor that a config describes, as a transform of one Pillow image.

    Raises:
        InputError: transformers is not installed, or cannot build this processor.
    """
    processor = _build(config)
    name = type(processor).__name__.removesuffix("Pil")

    def run(image: Image.Image) -> np.ndarray:
        # transformers' pipelines also convert to RGB before they call the processor.
        return _only_image(processor(images=image.convert("RGB")), name)

    transform = Transform(name, run, "pillow")
    _reject_unsupported_sizes(transform)
    return transform


def _reject_unsupported_sizes(transform: Transform) -> None:
    """Refuse a processor that returns a row of patches, or that only rounds the image's size.

    Both kinds are common. Probing them would be slow, and would then fail.
    """
    size_changes = []
    for size in _ORDINARY_SIZES:
        shape = transform(np.zeros((*size, 3), np.uint8)).shape
        if max(shape[1:]) > _STRIP_ASPECT_RATIO * min(shape[1:]):
            raise _tiles_error(transform.name, list(shape))
        size_changes.append(np.abs(np.subtract(shape[1:], size)).max())
    if all(0 < change <= _MAX_PATCH_SIZE for change in size_changes):
        raise InputError(
            f"{transform.name} keeps the size of each image and only rounds it to a multiple, "
            "which no spec expresses. Choose a size with --stretch --size N, and give --mean and "
            "--std."
        )


def _build(config: Mapping[str, Any]) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            "With transformers installed, preproc-gen can run the processor to find its settings. "
            + EXPORT_EXTRA_ADVICE
        ) from error

    transformers.logging.set_verbosity_error()
    settings = {key: value for key, value in config.items() if key != MODEL_TYPE}
    # The library's own loader knows the old names of its classes, and it reads only folders.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, PREPROCESSOR_CONFIG).write_text(json.dumps(settings))
        if MODEL_TYPE in config:
            Path(folder, CONFIG).write_text(json.dumps({MODEL_TYPE: config[MODEL_TYPE]}))
        try:
            return transformers.AutoImageProcessor.from_pretrained(
                folder, backend="pil", trust_remote_code=False
            )
        except Exception as error:  # A processor's constructor may raise anything.
            reason = " ".join(str(error).replace(folder, "its config").split())[:200]
            raise InputError(
                f"transformers {transformers.__version__} cannot build that processor: {reason}\n"
                "Upgrade transformers, or name your own transform with --from FILE.py:NAME."
            ) from error


def _only_image(outputs: Any, name: str) -> np.ndarray:
    """Return the CHW image in a processor's outputs. Refuse tiles, patches and further images."""
    if not isinstance(outputs, Mapping):
        outputs = {"pixel_values": outputs}
    other_images = {key for key in outputs if "pixel" in key} - _SUPPORTED_PIXEL_OUTPUTS
    if "pixel_values" not in outputs or other_images:
        raise InputError(
            f"{name} returns {', '.join(outputs)}, not only pixel_values. {_ONE_TENSOR_ONLY}"
        )
    images = outputs["pixel_values"]
    shape = [len(images), *images[0].shape]
    if len(shape) != 4 or shape[0] != 1 or shape[1] not in (1, 3):
        raise _tiles_error(name, shape)
    return np.asarray(images[0])


def _tiles_error(name: str, shape: list[int]) -> InputError:
    return InputError(
        f"{name} turns one image into the shape {shape}, which holds tiles, patches or frames. "
        + _ONE_TENSOR_ONLY
    )
