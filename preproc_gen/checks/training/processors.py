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

# A pipeline can supply these. Any other output about pixels is an image that it would lack.
_SUPPORTED_PIXEL_OUTPUTS = {"pixel_values", "pixel_mask"}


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

    return Transform(name, run, "pillow")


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


def _only_image(outputs: Mapping[str, Any], name: str) -> np.ndarray:
    """Return the CHW image in a processor's outputs. Refuse tiles, patches and further images."""
    advice = "A pipeline gives its model one image tensor, so this processor cannot be served."
    other_images = {key for key in outputs if "pixel" in key} - _SUPPORTED_PIXEL_OUTPUTS
    if "pixel_values" not in outputs or other_images:
        raise InputError(f"{name} returns {', '.join(outputs)}, not only pixel_values. {advice}")
    images = outputs["pixel_values"]
    image = np.asarray(images[0])
    if len(images) != 1 or image.ndim != 3 or len(image) not in (1, 3):
        raise InputError(
            f"{name} turns one image into the shape {[len(images), *image.shape]}, which holds "
            f"tiles, patches or frames. {advice}"
        )
    return image
