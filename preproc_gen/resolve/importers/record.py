"""This module holds what all importers share: their result, and a reader for config files."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from preproc_gen.protocol.errors import InputError, Reasoning, suggest
from preproc_gen.resolve.settings import Layer

# An importer describes the whole preprocessing. It starts from these values, which do nothing to
# an image but scale it, so that no setting of a preset remains in effect.
NEUTRAL_PREPROCESSING: dict[str, Any] = {
    "resize.mode": "none",
    "resize.max_size": None,
    "resize.multiple": None,
    "resize.upscale": True,
    "resize.rounding": "floor",
    "crop": None,
    "pad.sides": "none",
    "pad.fill": None,
    "pad.after_normalize": False,
    "tensor.color": "rgb",
    "tensor.divide_by": 255,
    "tensor.mean": 0,
    "tensor.std": 1,
}


@dataclass(frozen=True)
class Imported:
    """Holds the preprocessing that was read from a model's files, or measured on its code."""

    layer: Layer
    notes: list[str]
    # The decoders that this family of models uses.
    decoders: Sequence[str] = ()
    # Whether the settings were measured by running the user's own code.
    was_measured: bool = False
    # Keys under `model` that the files imply. They apply only if the pipeline has a model.
    model_settings: Mapping[str, Any] = field(default_factory=dict)


# Such a function finds the settings of a transformers image processor by running it. Its arguments
# are the processor's config and a name for messages. The caller passes it in, because its code is
# in `checks`, which this package may not import.
RecoverProcessor = Callable[[Mapping[str, Any], str], Imported]


class UnsupportedConfig(InputError):
    """Reports a config that the importer cannot read. Running the processor may still work."""


class ConfigReader:
    """Reads a config, with its library's defaults for missing keys, and records what it used."""

    def __init__(self, source: str, content: Mapping[str, Any], defaults: Mapping[str, Any]):
        """Start to read a config's `content`. `source` names the config in messages."""
        self.source = source
        self.assumptions: list[str] = []
        self._content = content
        self._defaults = defaults
        self._values_read: list[str] = []

    def has(self, key: str) -> bool:
        """Return whether the config or the defaults give the key a value."""
        return self._content.get(key) is not None or self._defaults.get(key) is not None

    def get(self, key: str, expected_type: Any) -> Any:
        """Return the key's value, or its default, converted to the expected type."""
        if not self.has(key):
            raise InputError(f"{self.source} lacks '{key}', which has no default. Add it.")
        value = self._content.get(key)
        if value is None:
            value = self._defaults[key]
            self.assumptions.append(f"{key} = {json.dumps(value)}")
        else:
            self._values_read.append(f"{key} = {json.dumps(value)}")
        try:
            return TypeAdapter(expected_type).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "it should")
            raise self.unsupported(key, reason) from error

    def unsupported(self, key: str, reason: str) -> UnsupportedConfig:
        """Return the error for a value that no spec can reproduce."""
        value = json.dumps(self._content.get(key, self._defaults.get(key)))
        return UnsupportedConfig(
            f"{self.source}: {key} = {value} is not supported: {reason}. "
            "Correct it, or describe the preprocessing in a spec file."
        )

    def reject_unknown_keys(self, known_keys: Iterable[str]) -> None:
        """Refuse a key that is not a known one, because ignoring it could change the pixels."""
        names = sorted(known_keys)
        for key, value in self._content.items():
            if key not in names and value is not None:
                raise UnsupportedConfig(
                    f"{self.source} has the unknown setting {key} = {json.dumps(value)[:80]}, and "
                    f"ignoring it could change the result. {suggest(key, names)}"
                )

    def result(self, values: Mapping[str, Any], decoders: Sequence[str] = ()) -> Imported:
        """Return the spec values, with notes on what was read and what was assumed."""
        notes: list[str] = [
            f"Read the preprocessing from {self.source}.",
            Reasoning(f"Read: {', '.join(dict.fromkeys(self._values_read))}"),
        ]
        if self.assumptions:
            notes.append(Reasoning(f"Assumed: {', '.join(dict.fromkeys(self.assumptions))}"))
        layer = Layer(self.source, NEUTRAL_PREPROCESSING | dict(values), explicit=False)
        return Imported(layer, notes, decoders)
