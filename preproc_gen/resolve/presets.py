"""Presets: a model family's preprocessing, as data with its source."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import yaml

from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.resolve.settings import Layer, flatten

_FOLDER = files("model_repo_templates") / "presets"


@dataclass(frozen=True)
class Preset:
    name: str
    summary: str
    source: str
    decoders: list[str]
    spec: dict[str, Any]
    # Settings for a later stage that is given as a bare model, by the rank of its output.
    then: Sequence[dict[str, Any]] = ()

    def layer(self) -> Layer:
        origin = f"preset {self.name}"
        return Layer(origin, flatten(self.spec, origin), explicit=False)


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _FOLDER.iterdir())


def load_preset(name: str) -> Preset:
    key = name.strip().lower().replace("_", "-")
    if key not in preset_names():
        raise InputError(f"preset = {name}: no such preset. {suggest(key, preset_names())}")
    return Preset(key, **yaml.safe_load((_FOLDER / f"{key}.yaml").read_bytes()))
