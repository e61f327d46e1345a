"""Settings merged by precedence, each remembering where it came from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError

from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.spec.fields import Side
from preproc_gen.spec.model import FORMAT, Spec

# Stand for the size that the network receives, whichever stage decides it.
NETWORK_HEIGHT = "network height"
NETWORK_WIDTH = "network width"
_NETWORK_SIDES = {NETWORK_HEIGHT: "height", NETWORK_WIDTH: "width"}


@dataclass(frozen=True)
class Layer:
    """Values under dotted keys. What the user did not type may give way to what they did."""

    origin: str
    values: Mapping[str, Any]
    explicit: bool = True


def _section_in(annotation: Any) -> type[BaseModel] | None:
    for option in (annotation, *get_args(annotation)):
        if isinstance(option, type) and issubclass(option, BaseModel):
            return option
    return None


def _keys(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        if name != "then" and (inner := _section_in(field.annotation)):
            yield from _keys(inner, f"{prefix}{name}.")


KEYS = tuple(_keys(Spec))
_SECTIONS = {key.rpartition(".")[0] for key in KEYS}


def _unknown_key(key: str, value: Any, origin: str) -> InputError:
    parent, _, last = key.rpartition(".")
    siblings = [known for known in KEYS if known.rpartition(".")[0] == parent]
    misplaced = [known for known in KEYS if known.endswith(f".{last}")]
    if misplaced:
        advice = f"Did you mean '{misplaced[0]}'?"
    elif parent in _SECTIONS:
        advice = suggest(last, [known.rpartition(".")[2] for known in siblings])
    else:
        advice = suggest(key, KEYS)
    return InputError(f"Unknown key '{key}' (set to {value}) in {origin}. {advice}")


def flatten(content: Mapping[str, Any], origin: str, prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys, refusing a key that the spec lacks."""
    values: dict[str, Any] = {}
    for name, value in content.items():
        key = prefix + str(name).strip().lower().replace("-", "_")
        if key not in KEYS:
            raise _unknown_key(key, value, origin)
        if key in _SECTIONS and isinstance(value, Mapping) and value:
            found = flatten(value, origin, f"{key}.")
        else:
            found = {key: value}
        if twice := found.keys() & values.keys():
            raise InputError(f"The key '{twice.pop()}' appears twice in {origin}. Keep one.")
        values |= found
    return values


# The value of each key, and the layer that set it, in the order of setting.
_Entries = dict[str, tuple[Any, Layer]]
_OPTIONAL_SECTIONS = ("crop", "pad.margins", "model", "tiles", "region", "kubernetes")
_SIDE: TypeAdapter[int] = TypeAdapter(Side)


def _within(key: str, section: str) -> bool:
    return key == section or key.startswith(f"{section}.")


def _with_value(entries: _Entries, key: str, value: Any, layer: Layer) -> _Entries:
    if key in _SECTIONS and value in (None, {}):
        # An empty heading changes nothing; null switches an optional section off.
        known = any(_within(old, key) and held is not None for old, (held, _) in entries.items())
        if key not in _OPTIONAL_SECTIONS or (value == {} and known):
            return entries
    kept = {
        old: held
        for old, held in entries.items()
        if not _within(old, key) and not _within(key, old)
    }
    return kept | {key: (value, layer)}


def _network_side(entries: _Entries, side: str, length: Any) -> dict[str, Any]:
    """The keys that give the network this height or width. Faulty values are reported later."""
    resize, crop = f"resize.{side}", f"crop.{side}"
    if crop not in entries:
        return {resize: length}
    before = entries[resize][0] if resize in entries else getattr(Spec().resize, side)
    try:
        new, resized, cropped = map(_SIDE.validate_python, (length, before, entries[crop][0]))
    except ValidationError:
        return {crop: length}
    # Keep the share of the image that the crop takes.
    return {crop: new, resize: new * resized // cropped}


def _merged(layers: Iterable[Layer]) -> _Entries:
    entries: _Entries = {}
    for layer in layers:
        for key, value in layer.values.items():
            side = _NETWORK_SIDES.get(key)
            for real, each in (
                _network_side(entries, side, value) if side else {key: value}
            ).items():
                entries = _with_value(entries, real, each, layer)
    return entries


class Settings:
    """Layers, lowest first, merged in one pass. Nothing is judged until all are in."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        self._layers = tuple(layers)
        self._entries = _merged(self._layers)

    def with_default(self, key: str, value: Any, origin: str) -> "Settings":
        return Settings([*self._layers, Layer(origin, {key: value}, explicit=False)])

    def layer_of(self, key: str) -> Layer | None:
        """The last layer that set this key or one below it."""
        setters = [layer for known, (_, layer) in self._entries.items() if _within(known, key)]
        return setters[-1] if setters else None

    def is_explicit(self, key: str) -> bool:
        layer = self.layer_of(key)
        return layer is not None and layer.explicit

    def sets_any_explicitly(self, *keys: str) -> bool:
        return any(map(self.is_explicit, keys))

    def explicit_keys(self) -> dict[str, Layer]:
        return {key: layer for key, (_, layer) in self._entries.items() if layer.explicit}

    def origin(self, key: str) -> str:
        layer = self.layer_of(key)
        return layer.origin if layer else "the defaults"

    def describe(self, key: str) -> str:
        """A field, its value and its origin, for a message."""
        value: Any = self.spec
        for part in key.split("."):
            value = getattr(value, part)
        if isinstance(value, BaseModel):
            value = value.model_dump(mode="json")
        return f"{key} = {show(value)} (from {self.origin(key)})"

    @cached_property
    def spec(self) -> Spec:
        nested: dict[str, Any] = {}
        for key, (value, _) in self._entries.items():
            *parents, last = key.split(".")
            section = nested
            for parent in parents:
                section = section.setdefault(parent, {})
            section[last] = value
        try:
            return Spec.model_validate(nested)
        except ValidationError as error:
            raise self._explain(error) from error

    def _explain(self, error: ValidationError) -> InputError:
        problem = error.errors()[0]
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        origin = (self.layer_of(key) or self.layer_of(key.rpartition(".")[0]) or _NOWHERE).origin
        advice = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        if problem["type"] == "extra_forbidden":
            return _unknown_key(key, problem["input"], origin)
        if problem["type"] == "missing":
            return InputError(f"{key} is missing from {origin}. Add it.")
        if problem["type"] == "model_type":
            inner = [known[len(key) + 1 :] for known in KEYS if known.rpartition(".")[0] == key]
            advice = f"it is a section; set its keys ({', '.join(inner)})"
        if key == "format":
            advice = f"this release reads up to format {FORMAT}; upgrade preproc-gen"
        return InputError(f"{key} = {show(problem['input'])} (from {origin}): {advice}.")


_NOWHERE = Layer("the spec", {})


def show(value: Any) -> str:
    if isinstance(value, list | tuple):
        parts = [show(item) for item in value]
        return parts[0] if len(parts) == 3 and len(set(parts)) == 1 else f"[{', '.join(parts)}]"
    if isinstance(value, float):
        return f"{value:g}"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value) or "''"
