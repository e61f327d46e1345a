"""This module reads what `--from` names: a file, a folder, a hub model or a Python callable."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from preproc_gen.models.hub.files import CONFIG, HubCheckpoint, LocalCheckpoint, is_bare_weights
from preproc_gen.protocol.errors import InputError, Reasoning
from preproc_gen.resolve.flags import preprocessing_of
from preproc_gen.resolve.importers.configs import (
    PREPROCESSOR_CONFIG,
    PROCESSOR_CONFIG,
    import_checkpoint,
    import_json,
)
from preproc_gen.resolve.importers.record import Imported
from preproc_gen.resolve.settings import Layer

if TYPE_CHECKING:
    from preproc_gen.checks.training.recovery import Recovered

# A hub id is OWNER/NAME, or ARCHITECTURE.TAG for one of timm's own models. @REVISION may follow.
_HUB_ID = r"(?:hf(?:[-_]hub)?:)?(?P<name>\w[\w.-]*/\w[\w.-]*|\w+\.\w+)(?P<revision>@\S+)?"
_FILE_SUFFIXES = (".json", ".onnx", ".engine", ".plan", ".trt", ".yaml", ".yml", ".py")


def import_preprocessing(origin: str | None, takes: str | None) -> Path | Imported | None:
    """Return the preprocessing that `--from` names, or the path of a file that is yet to be read.

    Args:
        origin: The value of `--from`.
        takes: The value of `--takes`, which says what a callable is given.
    """
    hub_id = re.fullmatch(_HUB_ID, origin or "")
    if origin and ":" in origin and not hub_id and not Path(origin).exists():
        return _from_callable(origin, takes)
    if takes:
        raise InputError("--takes is for a transform. Add --from MODULE:NAME, or remove --takes.")
    if origin is None:
        return None
    path = Path(origin).expanduser()
    if path.is_dir():
        return import_checkpoint(LocalCheckpoint.open(path), recover_processor)
    if path.suffix == ".py":
        raise InputError(f"--from {origin}: name the transform in it too, as {origin}:NAME.")
    if is_bare_weights(path):
        raise InputError(
            f"--from {origin}: a weights file does not describe its preprocessing. Give the "
            "checkpoint's folder, its ONNX export from Ultralytics, or your transform."
        )
    if hub_id and not path.exists() and path.suffix.lower() not in _FILE_SUFFIXES:
        name = hub_id["name"] if "/" in hub_id["name"] else f"timm/{hub_id['name']}"
        checkpoint = HubCheckpoint.open(
            name + (hub_id["revision"] or ""), (CONFIG, PREPROCESSOR_CONFIG, PROCESSOR_CONFIG)
        )
        return import_checkpoint(checkpoint, recover_processor)
    if path.suffix.lower() == ".json":
        return import_json(path, recover_processor)
    return path


def recover_processor(config: Mapping[str, Any], name: str) -> Imported:
    """Find the settings of a transformers image processor by running it on test images."""
    # The probing code is slow to import, and most commands never need it.
    from preproc_gen.checks.training.processors import load_processor
    from preproc_gen.checks.training.recovery import recover

    transform = load_processor(config)
    recovered = recover(transform)
    notes = [
        f"Measured the preprocessing of {name} by running {transform.name}.",
        *map(Reasoning, _describe(recovered, transform.name)),
    ]
    return Imported(Layer(name, preprocessing_of(recovered.spec), explicit=False), notes)


def _from_callable(target: str, takes: str | None) -> Imported:
    """Run the user's own transform, and return the settings that reproduce it."""
    from preproc_gen.checks.training.recovery import recover
    from preproc_gen.checks.training.transform import Transform

    transform = Transform.load(target, takes)
    recovered = recover(transform)
    notes = [
        f"{target} takes {transform.argument_description}.",
        *_describe(recovered, target),
        "`verify --against` repeats that comparison on your own photos.",
        "Assumed: photos are turned upright by their EXIF data before the transform. If training "
        "used a plain Image.open, add --set decode.exif_orientation=false.",
    ]
    if recovered.refuses_transparency:
        notes.append(
            f"No background colour reproduces what {target} does to a transparent image, so the "
            "pipeline refuses such images. To accept them, add --set decode.alpha=drop."
        )
    layer = Layer(target, preprocessing_of(recovered.spec), explicit=False)
    return Imported(layer, notes, was_measured=True)


def _describe(recovered: "Recovered", name: str) -> list[str]:
    """Return sentences on what a transform does, and on how closely the spec matches it."""
    from preproc_gen.checks.audit.geometry_findings import describe_padding, describe_resize

    spec = recovered.spec
    sentences = [
        f"It {describe_resize(spec)} with {spec.resize.filter}, and {describe_padding(spec)}."
    ]
    if spec.pad.to_square:
        sentences.append("It pads the image to a square first.")
    if spec.decode.gray:
        sentences.append("It turns the image grey first, in three channels.")
    if isinstance(spec.decode.alpha, tuple):
        sentences.append(f"It puts a transparent image on the colour {list(spec.decode.alpha)}.")
    sentences.append(
        f"These settings equal {name} on {recovered.image_count} other opaque RGB images, to "
        f"within {recovered.worst_error:.2g} grey levels."
    )
    return sentences
