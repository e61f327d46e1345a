"""This module loads the presets. Each is a YAML file with one model family's preprocessing."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.resolve.settings import Layer, flatten

_FOLDER = files("model_repo_templates") / "presets"


@dataclass(frozen=True)
class Preset:
    """Holds the content of one preset file."""

    name: str
    summary: str
    # Where in the family's own code the preprocessing is defined.
    source: str
    # The decoders that the family's models need.
    decoders: list[str]
    spec: dict[str, Any]
    # The settings for a later stage for which the user gives only a model. The rank of that model's
    # first output chooses the entry.
    then: Sequence[dict[str, Any]] = ()

    def layer(self) -> Layer:
        """Return the preset's settings, which every other source of settings overrides."""
        origin = f"preset {self.name}"
        return Layer(origin, flatten(self.spec, origin), explicit=False)


def preset_names() -> list[str]:
    """Return the names of all presets, sorted."""
    return sorted(file.name.removesuffix(".yaml") for file in _FOLDER.iterdir())


def load_preset(name: str) -> Preset:
    """Return a preset by its name, in any case and with '_' or '-'."""
    key = name.strip().lower().replace("_", "-")
    if key not in preset_names():
        raise InputError(
            f"preset = {name}: there is no such preset. {suggest(key, preset_names())}"
        )
    return Preset(key, **deepcopy(_parse(key)))


@cache
def _parse(name: str) -> dict[str, Any]:
    """Parse a preset's file, once only, because `audit` asks for every preset many times."""
    return yaml.safe_load((_FOLDER / f"{name}.yaml").read_bytes())
