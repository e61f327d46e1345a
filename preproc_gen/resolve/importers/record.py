"""Keeping account of what an importer read, assumed and left."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.resolve.settings import Layer


@dataclass(frozen=True)
class Imported:
    layer: Layer
    notes: list[str]
    # The decoders that this family of models uses.
    decoders: Sequence[str] = ()
    # Whether it was measured on the user's own code.
    proved: bool = False


# Finds the settings of a transformers image processor by running it. The arguments are the
# processor's config and a name for messages. The code is in `checks`, which hands it in from above.
RecoverProcessor = Callable[[Mapping[str, Any], str], Imported]


class Record:
    """A config file's settings over the defaults of the code that would have read them."""

    def __init__(self, path: Path, content: Mapping[str, Any], defaults: Mapping[str, Any]):
        self.path = path
        self.assumed: list[str] = []
        self._content = content
        self._defaults = defaults
        self._read: list[str] = []

    def get(self, key: str, kind: Any) -> Any:
        value = self._content.get(key)
        noted = self._read
        if value is None:
            value, noted = self._defaults.get(key), self.assumed
        if value is None:
            raise InputError(f"{self.path} lacks '{key}', which has no default. Add it.")
        noted.append(f"{key} = {json.dumps(value)}")
        try:
            return TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            raise self.refuse(key, error.errors()[0]["msg"].lower()) from error

    def get_or(self, key: str, kind: Any, otherwise: Any) -> Any:
        return otherwise if self._content.get(key) is None else self.get(key, kind)

    def refuse(self, key: str, reason: str) -> InputError:
        value = json.dumps(self._content.get(key, self._defaults.get(key)))
        return InputError(
            f"{self.path}: cannot express {key} = {value}: {reason}. "
            "Correct it, or write a spec by hand."
        )

    def allow_only(self, known: Iterable[str]) -> None:
        names = sorted(known)
        for key, value in self._content.items():
            if key not in names and value is not None:
                raise InputError(
                    f"{self.path}: cannot express {key} = {json.dumps(value)}, and dropping it "
                    f"could change the result. {suggest(key, names)}"
                )

    def result(self, values: Mapping[str, Any], decoders: Sequence[str] = ()) -> Imported:
        notes = [f"Read from {self.path}: {', '.join(dict.fromkeys(self._read))}"]
        if self.assumed:
            notes.append(f"Assumed: {', '.join(dict.fromkeys(self.assumed))}")
        return Imported(Layer(str(self.path), values, explicit=False), notes, decoders)


# An importer describes the whole of the preprocessing, so nothing of a preset may show through.
PLAIN: dict[str, Any] = {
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
