"""This module finds the JSON config that holds a model's preprocessing, and imports it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from preproc_gen.models.hub.files import CONFIG, Checkpoint
from preproc_gen.models.hub.tasks import is_multi_label, is_regression, is_timm_config
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.importers.huggingface import (
    CLASS_KEYS,
    MODEL_TYPE,
    class_name,
    from_huggingface,
    with_output_hints,
)
from preproc_gen.resolve.importers.record import Imported, RecoverProcessor, UnsupportedConfig
from preproc_gen.resolve.importers.timm import from_timm
from preproc_gen.spec.files import read_json
from preproc_gen.spec.network import NO_DECODER

# transformers 5 writes this file for a processor with several parts, such as CLIP's.
PROCESSOR_CONFIG = "processor_config.json"
PREPROCESSOR_CONFIG = "preprocessor_config.json"
_IMAGE_SECTION = "image_processor"

Config = Mapping[str, Any]


def import_checkpoint(checkpoint: Checkpoint, recover: RecoverProcessor | None = None) -> Imported:
    """Return the preprocessing of a hub model or a folder. Only JSON files are read.

    The files are tried in the order in which the model's own library tries them.
    """
    model_config = _read_if_present(checkpoint, CONFIG)
    if is_timm_config(model_config):
        imported = from_timm(model_config, f"{checkpoint.name}/{CONFIG}")
    elif section := _read_if_present(checkpoint, PROCESSOR_CONFIG).get(_IMAGE_SECTION):
        source = f"{checkpoint.name}/{PROCESSOR_CONFIG}"
        imported = _import_processor(section, model_config, source, recover)
    elif content := _read_if_present(checkpoint, PREPROCESSOR_CONFIG):
        source = f"{checkpoint.name}/{PREPROCESSOR_CONFIG}"
        imported = _import_processor(content, model_config, source, recover)
    else:
        raise InputError(
            f"{checkpoint.name} does not say how its images are preprocessed: it has no "
            f"{PREPROCESSOR_CONFIG}, no image processor in a {PROCESSOR_CONFIG}, and no timm "
            "settings. Save the image processor beside the model with save_pretrained, or name "
            "the preprocessing with --preset NAME or with --from and the model that you fine-tuned."
        )
    return _with_problem_type(imported, model_config)


def import_json(path: Path, recover: RecoverProcessor | None = None) -> Imported:
    """Return the preprocessing in one config file of transformers or timm."""
    content = read_json(path)
    if is_timm_config(content):
        return _with_problem_type(from_timm(content, str(path)), content)
    if "architectures" in content or "hidden_size" in content:
        raise InputError(
            f"{path} describes the network, not its preprocessing. "
            f"Give --from its folder, or the {PREPROCESSOR_CONFIG} beside it."
        )
    if path.name == PREPROCESSOR_CONFIG:
        _reject_if_superseded(path, content)
    model_config_path = path.with_name(CONFIG)
    has_model_config = model_config_path != path and model_config_path.is_file()
    model_config = read_json(model_config_path) if has_model_config else {}
    processor_config = content.get(_IMAGE_SECTION, content)
    imported = _import_processor(processor_config, model_config, str(path), recover)
    return _with_problem_type(imported, model_config)


def _read_if_present(checkpoint: Checkpoint, name: str) -> Config:
    path = checkpoint.file(name)
    return read_json(path) if path else {}


def _reject_if_superseded(path: Path, content: Config) -> None:
    """Refuse a preprocessor_config.json that disagrees with the file that transformers prefers."""
    newer_path = path.with_name(PROCESSOR_CONFIG)
    newer = read_json(newer_path).get(_IMAGE_SECTION) if newer_path.is_file() else None
    if not isinstance(newer, dict):
        return
    for key, value in content.items():
        if key not in CLASS_KEYS and newer.get(key, value) != value:
            raise InputError(
                f"{path} has {key} = {value}, but the {PROCESSOR_CONFIG} beside it has "
                f"{newer[key]}, and transformers uses that file. Use --from {newer_path}."
            )


def _import_processor(
    content: object, model_config: Config, source: str, recover: RecoverProcessor | None
) -> Imported:
    """Read an image processor's config or, if it is not understood, run the processor."""
    if not isinstance(content, dict):
        raise InputError(f"{source}: '{_IMAGE_SECTION}' should be a JSON object. Save it again.")
    if "auto_map" in content:
        raise InputError(
            f"{source} names a processor with its own Python code, which preproc-gen never runs "
            "from a checkpoint. Load it in a file of yours, and use --from FILE.py:NAME."
        )
    if "data_config" in content:
        return from_timm(content, source)
    if not any(content.get(key) for key in CLASS_KEYS) and MODEL_TYPE in model_config:
        # transformers, too, then chooses the processor by the type of the model.
        content = content | {MODEL_TYPE: model_config[MODEL_TYPE]}
    try:
        return from_huggingface(content, source)
    except UnsupportedConfig as unsupported:
        if recover is None or class_name(content) is None:
            raise
        try:
            return with_output_hints(recover(content, source), content)
        except InputError as error:
            raise InputError(f"{unsupported}\n{error}") from error


def _with_problem_type(imported: Imported, model_config: Config) -> Imported:
    """Add what the model's config says about its outputs, for a model that the user exported."""
    if is_regression(model_config):
        return replace(imported, decoders=[NO_DECODER])
    if is_multi_label(model_config):
        settings = {**imported.model_settings, "model.multi_label": True}
        return replace(imported, model_settings=settings)
    return imported
