"""This module reads spec files and `--set` assignments into layers of settings.

A layer holds the settings from one source. settings.py merges the layers.
"""

import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from preproc_gen.models.hub.files import PREFIX as HUB_PREFIX
from preproc_gen.models.hub.files import is_checkpoint
from preproc_gen.models.labels import names_in_order, read_labels
from preproc_gen.models.network_file import is_plan
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.contradictions import complete_spec
from preproc_gen.resolve.presets import load_preset
from preproc_gen.resolve.settings import Layer, Settings, flatten
from preproc_gen.spec.files import parse_yaml, read_bytes
from preproc_gen.spec.migrations import check_format
from preproc_gen.spec.model import Spec


def user_layer(content: Mapping[str, Any], origin: str, folder: Path = Path()) -> Layer:
    """Return the user's settings as a layer. Their relative paths start from `folder`."""
    check_format(content, origin)
    values = flatten(content, origin)
    path = values.get("model.path")
    if isinstance(path, str | PathLike) and not str(path).startswith(HUB_PREFIX):
        values["model.path"] = str(folder / Path(path).expanduser())
    labels = values.get("model.labels")
    if isinstance(labels, str | PathLike):
        values["model.labels"] = read_labels(str(labels), folder)
    elif isinstance(labels, dict):
        values["model.labels"] = names_in_order(labels, origin)
    if (stages := values.get("then")) is not None:
        entries = stages if isinstance(stages, list | tuple) else [stages]
        values["then"] = [_stage_layer(entry, origin, folder) for entry in entries]
    return Layer(origin, values)


def _stage_layer(entry: object, origin: str, folder: Path) -> Layer:
    """Return the layer of a later stage, which is given as a spec, a spec file or a model."""
    if isinstance(entry, Mapping):
        return user_layer(entry, f"a stage of {origin}", folder)
    if not isinstance(entry, str | PathLike):
        raise InputError(f"then (from {origin}) must list spec files, models or specs.")
    path = folder / Path(entry).expanduser()
    is_model_file = path.suffix.lower() == ".onnx" or is_plan(path)
    if is_model_file or is_checkpoint(entry) or is_checkpoint(path):
        return user_layer({"model.path": entry}, str(entry), folder)
    content = _read_spec_file(path)
    if "then" in content:
        # Nested stages are refused later. Reading them here could follow files in a circle.
        content["then"] = []
    return user_layer(content, str(path), path.parent)


def file_layer(path: Path) -> Layer:
    """Return the settings of a spec file."""
    return user_layer(_read_spec_file(path), str(path), path.parent)


def _read_spec_file(path: Path) -> dict[str, Any]:
    content = parse_yaml(read_bytes(path), str(path))
    if not isinstance(content, dict):
        raise InputError(
            f"{path} holds no settings. A spec has lines such as 'resize: {{height: 640}}'; "
            "`preproc-gen presets ultralytics` prints one to start from."
        )
    return content


def assignment_layer(assignment: str) -> Layer:
    """Return the setting of one `--set key=value`."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"--set {assignment}: write it as key=value, such as pad.fill=0.")
    return user_layer({key: parse_yaml(text, f"--set {key}")}, "--set")


def last_value(layers: Sequence[Layer], key: str) -> Any:
    """Return a key's value in the highest layer that sets it, or None."""
    return next((layer.values[key] for layer in reversed(layers) if key in layer.values), None)


def over_preset(layers: Sequence[Layer]) -> Settings:
    """Merge the layers, lowest priority first, on top of the preset that they name, if any."""
    name = last_value(layers, "preset")
    if name is None:
        return Settings(layers)
    preset = load_preset(str(name))
    preset_layer = preset.layer()
    settings = Settings([preset_layer, *layers])
    # The spec records the preset's name as its file spells it.
    return settings.with_default("preset", preset.name, preset_layer.origin)


def spec_from(content: Mapping[str, Any]) -> Spec:
    """Resolve settings that have the shape of a spec file and no model."""
    return complete_spec(over_preset([user_layer(content, "the spec")]))


def as_yaml(spec: Spec) -> str:
    """Return the preprocessing of a spec as YAML that a user can edit."""
    shown = {
        "format",
        "input",
        "input_dtype",
        "channels",
        "decode",
        "clip",
        "resize",
        "crop",
        "pad",
        "tensor",
    }
    if spec.takes_photos:
        shown -= {"input_dtype", "channels", "clip"}
    as_json = spec.model_dump_json(include=shown, exclude_none=True)
    content = json.loads(as_json, parse_float=_int_if_whole)
    return yaml.dump(content, Dumper=_SpecDumper, sort_keys=False)


def _int_if_whole(text: str) -> int | float:
    """Parse a number, so that 114.0 is printed as 114."""
    number = float(text)
    return int(number) if number.is_integer() else number


class _SpecDumper(yaml.SafeDumper):
    """Writes sections as blocks, and lists on one line."""


_SpecDumper.add_representer(
    list,
    lambda dumper, items: dumper.represent_sequence(
        "tag:yaml.org,2002:seq", items, flow_style=True
    ),
)
