"""This module turns a hub model or a checkpoint folder into an ONNX file and its settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from preproc_gen.models.hub.cache import exported_onnx, published_onnx
from preproc_gen.models.hub.export_advice import bare_weights_error, folder_without_config_error
from preproc_gen.models.hub.export_inputs import ExportInputs
from preproc_gen.models.hub.files import (
    CONFIG,
    PREFIX,
    Checkpoint,
    HubCheckpoint,
    LocalCheckpoint,
)
from preproc_gen.models.hub.tasks import Task, is_multi_label, task_of
from preproc_gen.models.labels import names_in_order, read_labels
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.contradictions import complete_spec
from preproc_gen.resolve.importers.configs import import_checkpoint
from preproc_gen.resolve.importers.record import Imported, RecoverProcessor
from preproc_gen.resolve.loading import last_value, over_preset
from preproc_gen.resolve.settings import Layer
from preproc_gen.spec.files import read_json
from preproc_gen.spec.network import NO_DECODER

_IMAGENET_CLASS_COUNT = 1000

Config = Mapping[str, Any]


def from_checkpoint(
    explicit: Sequence[Layer], origin: Imported | None, recover: RecoverProcessor | None = None
) -> tuple[list[Layer], Imported | None, list[str]]:
    """Replace a checkpoint in the user's settings with an ONNX file.

    Args:
        explicit: The user's settings. Their `model.path` names a hub model or a folder.
        origin: The preprocessing from `--from`, which replaces the checkpoint's own.
        recover: Finds the settings of an unknown image processor by running it.

    Returns:
        The settings with the ONNX file, its decoder and its labels; the preprocessing; and notes.
    """
    checkpoint, config = _open(str(last_value(explicit, "model.path")))
    task = task_of(config, checkpoint.name)
    imported = origin or _checkpoint_preprocessing(checkpoint, explicit, recover)
    prompts = _prompts(checkpoint, config, explicit) if task.has_text_encoder else []
    path, notes = _onnx_file(checkpoint, task, prompts, imported, explicit)

    if prompts:
        defaults = {"model.decoder": "classifier", "model.multi_label": _uses_sigmoid(config)}
        notes.append(
            f"The classes are your {len(prompts)} prompts, as you wrote them. They were encoded "
            "now, so the server does not need the text encoder."
        )
    else:
        defaults = _output_settings(checkpoint, config, task)
        notes += _task_notes(checkpoint, config, task)
    location = {"model.path": str(path)}
    if isinstance(checkpoint, HubCheckpoint):
        location["model.source"] = checkpoint.source
    # The user overrides the checkpoint's defaults, but the ONNX file replaces the user's path.
    layers = [
        Layer(checkpoint.name, defaults, explicit=False),
        *explicit,
        Layer(checkpoint.name, location, explicit=False),
    ]
    return layers, imported, notes


def _open(reference: str) -> tuple[Checkpoint, Config]:
    """Return the checkpoint that a `model.path` names, and its config.json."""
    checkpoint: Checkpoint
    if reference.startswith(PREFIX):
        checkpoint = HubCheckpoint.open(reference)
    elif Path(reference).is_dir():
        checkpoint = LocalCheckpoint.open(Path(reference))
    else:
        raise bare_weights_error(Path(reference))
    config_path = checkpoint.file(CONFIG)
    if config_path is None:
        raise folder_without_config_error(checkpoint.folder)
    return checkpoint, read_json(config_path)


def _checkpoint_preprocessing(
    checkpoint: Checkpoint, explicit: Sequence[Layer], recover: RecoverProcessor | None
) -> Imported | None:
    """Return the checkpoint's preprocessing, or None if the user's settings take its place."""
    if last_value(explicit, "preset"):
        return None
    try:
        return import_checkpoint(checkpoint, recover)
    except InputError:
        # One flag, such as --fill, only adjusts a preprocessing. It takes these three to define it.
        is_complete = all(
            last_value(explicit, key) is not None
            for key in ("resize.mode", "tensor.mean", "tensor.std")
        )
        if is_complete:
            return None
        raise


def _prompts(checkpoint: Checkpoint, config: Config, explicit: Sequence[Layer]) -> list[str]:
    """Return the prompts by which a CLIP-like model classifies, which are the user's labels.

    Without labels the list is empty, and the model returns embeddings.
    """
    labels, decoder = last_value(explicit, "model.labels"), last_value(explicit, "model.decoder")
    if not labels and decoder == "classifier":
        raise InputError(
            f"{checkpoint.name} has no classes of its own. Add --labels FILE with one prompt a "
            "line, or remove --decoder classifier to serve its image encoder."
        )
    if not isinstance(labels, list | tuple) or decoder not in (None, "classifier"):
        return []
    if len(labels) == 1 and not _uses_sigmoid(config):
        raise InputError(
            f"{checkpoint.name} compares prompts with each other, so a single prompt would always "
            "score 1. Give --labels at least two prompts."
        )
    return [str(label) for label in labels]


def _uses_sigmoid(config: Config) -> bool:
    """Return whether a CLIP-like model scores each prompt by itself, as SigLIP does."""
    return "siglip" in str(config.get("model_type"))


def _onnx_file(
    checkpoint: Checkpoint,
    task: Task,
    prompts: Sequence[str],
    imported: Imported | None,
    explicit: Sequence[Layer],
) -> tuple[Path, list[str]]:
    """Return the ONNX file to serve, and a note on where it came from."""
    is_on_hub = isinstance(checkpoint, HubCheckpoint)
    name = checkpoint.source if isinstance(checkpoint, HubCheckpoint) else checkpoint.name
    # An ONNX file in a training folder may be older than the weights beside it.
    may_use_published = not prompts and (is_on_hub or not checkpoint.weight_files())
    if may_use_published and (path := published_onnx(checkpoint, task)):
        return path, [f"Took the ONNX file of {name}."]
    layers = [imported.layer, *explicit] if imported else explicit
    inputs = ExportInputs.of(complete_spec(over_preset(layers)), task.takes_mask)
    path = exported_onnx(checkpoint, task, inputs, prompts)
    return path, [f"Exported {name} to ONNX, and found its outputs equal to the original's."]


def _output_settings(checkpoint: Checkpoint, config: Config, task: Task) -> dict[str, Any]:
    """Return the decoder and the labels that a checkpoint's config implies."""
    settings: dict[str, Any] = {"model.decoder": task.decoder}
    if task.decoder in ("embedding", "depth", NO_DECODER):
        return settings
    settings["model.labels"] = _labels(checkpoint, config)
    if is_multi_label(config):
        settings["model.multi_label"] = True
    output_count = config.get("num_classes") or len(config.get("id2label") or ())
    if task.decoder == "classifier" and output_count == 1 and not config.get("problem_type"):
        # One output may be a logit or a measurement. Its values decide, as for any ONNX file.
        del settings["model.decoder"]
    return settings


def _task_notes(checkpoint: Checkpoint, config: Config, task: Task) -> list[str]:
    """Return a note if the model returns embeddings or raw values where classes may be expected."""
    if task.has_text_encoder:
        return [
            f"Only the image encoder of {checkpoint.name} is served, and it returns embeddings. "
            "To classify with it, add --labels FILE with one prompt a line."
        ]
    if task.decoder == NO_DECODER:
        names = _labels(checkpoint, config)
        columns = f" Its columns are: {', '.join(names)}." if names else ""
        return [
            f"{checkpoint.name} is a regression model, so its output '{task.outputs[0]}' is "
            f"returned unchanged.{columns}"
        ]
    return []


def _labels(checkpoint: Checkpoint, config: Config) -> list[str] | None:
    """Return the class names in a config.json, or None if it has only placeholders."""
    timm_settings = config.get("pretrained_cfg")
    names = config.get("label_names") or config.get("id2label")
    if not names and isinstance(timm_settings, dict):
        names = timm_settings.get("label_names")
    if names:
        labels = names_in_order(names, f"The {CONFIG} of {checkpoint.name}")
        placeholders = [f"LABEL_{number}" for number in range(len(labels))]
        return None if labels == placeholders else labels
    # timm lists no names for ImageNet-1k, and says "in1k" in the model's name instead.
    if config.get("num_classes") == _IMAGENET_CLASS_COUNT and "in1k" in checkpoint.short_name:
        return read_labels("imagenet", Path())
    return None
