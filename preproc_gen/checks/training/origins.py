"""What `--from` names: a file, a callable or a model on the Hugging Face hub."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from preproc_gen.models.hub.files import HubModel
from preproc_gen.protocol.errors import InputError, WarningNote
from preproc_gen.resolve.hub_models import hub_preprocessing
from preproc_gen.resolve.importers.record import Imported
from preproc_gen.resolve.settings import Layer

_CONFIGS = ("preprocessor_config.json", "config.json")
_FILE_SUFFIXES = (".json", ".onnx", ".engine", ".plan", ".trt", ".yaml", ".yml", ".pt", ".py")


def imported_from(origin: str | None, takes: str | None) -> Path | Imported | None:
    hub_id = re.fullmatch(r"(?:hf(?:[-_]hub)?:)?(\w[\w.-]*/\w[\w.-]*|\w+\.\w+)", origin or "")
    if origin and not Path(origin).exists() and ":" in origin and not hub_id:
        return _from_callable(origin, takes)
    if takes:
        raise InputError("--takes is for a transform. Add --from MODULE:NAME, or leave it out.")
    if origin is None:
        return None
    path = Path(origin)
    if path.is_dir():
        return next(
            (path / name for name in _CONFIGS if (path / name).is_file()), path / _CONFIGS[0]
        )
    if path.suffix == ".py":
        raise InputError(f"--from {origin}: name the transform in it too, as {origin}:NAME.")
    if hub_id and not path.exists() and path.suffix.lower() not in _FILE_SUFFIXES:
        # timm's own names leave their owner out.
        return hub_preprocessing(HubModel(hub_id[1] if "/" in hub_id[1] else f"timm/{hub_id[1]}"))
    return path


def recover_processor(config: Mapping[str, Any], name: str) -> Imported:
    """Find the settings of a transformers image processor by running it."""
    raise InputError(f"{name}: the defaults of this processor are not known here.")


def _from_callable(target: str, takes: str | None) -> Imported:
    from preproc_gen.checks.audit.geometry_findings import describe_padding, describe_resize
    from preproc_gen.checks.training.recovery import recover
    from preproc_gen.checks.training.transform import Transform
    from preproc_gen.resolve.flags import preprocessing_of

    transform = Transform.load(target, takes)
    found = recover(transform)
    spec = found.spec
    notes = [
        f"{target} takes {transform.given}. It {describe_resize(spec)} with {spec.resize.filter}, "
        f"and {describe_padding(spec)}.",
        f"That equals it on {found.checked_on} other opaque RGB images, to within "
        f"{found.worst_error:.2g} grey levels. `verify --against` checks it on your own photos.",
        "Assumed: photos are turned upright by their EXIF data before it. If training used a "
        "plain Image.open, add --set decode.exif_orientation=false.",
    ]
    if spec.decode.gray:
        notes.insert(1, "It turns the image grey first, in three channels.")
    if found.minds_transparency:
        notes.append(
            WarningNote(
                f"{target} gives another result for a transparent image, and the pipeline "
                "drops transparency. Unless training did too, flatten such images before sending "
                "them."
            )
        )
    return Imported(Layer(target, preprocessing_of(spec), explicit=False), notes, proved=True)
