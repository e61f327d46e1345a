"""This module merges layers of settings by precedence, and remembers where each value came from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError

from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.spec.fields import Side
from preproc_gen.spec.model import FORMAT, Spec

# These two are not spec keys. They set the size of the network's input, which is the crop's size
# if there is a crop, and otherwise the resize's.
NETWORK_HEIGHT = "network height"
NETWORK_WIDTH = "network width"
_NETWORK_SIDES = {NETWORK_HEIGHT: "height", NETWORK_WIDTH: "width"}

# A section is a group of keys, such as `resize`. These sections may be absent from a spec.
_OPTIONAL_SECTIONS = ("crop", "pad.margins", "model", "tiles", "region", "kubernetes")
_SIDE: TypeAdapter[int] = TypeAdapter(Side)


@dataclass(frozen=True)
class Layer:
    """Holds the settings from one source, such as a preset, a spec file or a flag."""

    # The source's name in messages.
    origin: str
    # The values by dotted key, such as "resize.height".
    values: Mapping[str, Any]
    # Whether the user gave these values. An explicit value is never dropped to resolve a conflict.
    explicit: bool = True


# Each key's value and the layer that set it, in the order in which they were set.
_Entries = dict[str, tuple[Any, Layer]]


class Settings:
    """Merges layers of settings, lowest priority first. Only the merged result is validated."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        self._layers = tuple(layers)
        self._entries = _merge(self._layers)

    def with_default(self, key: str, value: Any, origin: str) -> "Settings":
        """Return the settings with one more value on top, which does not count as explicit."""
        return Settings([*self._layers, Layer(origin, {key: value}, explicit=False)])

    def layer_of(self, key: str) -> Layer | None:
        """Return the last layer that set this key or, for a section, any key in it."""
        layers = [layer for name, (_, layer) in self._entries.items() if _is_within(name, key)]
        return layers[-1] if layers else None

    def is_explicit(self, key: str) -> bool:
        """Return whether the key's value came from the user."""
        layer = self.layer_of(key)
        return layer is not None and layer.explicit

    def sets_any_explicitly(self, *keys: str) -> bool:
        """Return whether the value of any of these keys came from the user."""
        return any(map(self.is_explicit, keys))

    def explicit_keys(self) -> dict[str, Layer]:
        """Return every key whose value came from the user, with its layer."""
        return {key: layer for key, (_, layer) in self._entries.items() if layer.explicit}

    def origin(self, key: str) -> str:
        """Return the name of the source of a key's value."""
        layer = self.layer_of(key)
        return layer.origin if layer else "the defaults"

    def describe(self, key: str) -> str:
        """Return a key, its value and its source, as in "pad.fill = 0 (from --fill)"."""
        value: Any = self.spec
        for name in key.split("."):
            value = getattr(value, name)
        if isinstance(value, BaseModel):
            value = value.model_dump(mode="json")
        return f"{key} = {show(value)} (from {self.origin(key)})"

    @cached_property
    def spec(self) -> Spec:
        """Return the merged settings as a spec. Raises InputError for an invalid value."""
        nested: dict[str, Any] = {}
        for key, (value, _) in self._entries.items():
            *parents, name = key.split(".")
            section = nested
            for parent in parents:
                section = section.setdefault(parent, {})
            section[name] = value
        try:
            return Spec.model_validate(nested)
        except ValidationError as error:
            raise self._explain(error) from error

    def _explain(self, error: ValidationError) -> InputError:
        """Turn pydantic's first error into one that names the key and its source."""
        problem = error.errors()[0]
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        layer = self.layer_of(key) or self.layer_of(_parent_of(key))
        origin = layer.origin if layer else "the spec"
        if problem["type"] == "extra_forbidden":
            return _unknown_key(key, problem["input"], origin)
        if problem["type"] == "missing":
            return InputError(f"{key} is missing from {origin}. Add it.")
        if key == "format":
            advice = f"this release reads up to format {FORMAT}; upgrade preproc-gen"
        elif problem["type"] == "model_type":
            advice = f"it is a section; set its keys ({', '.join(_names_in(key))})"
        else:
            advice = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        return InputError(f"{key} = {show(problem['input'])} (from {origin}): {advice}.")


def _all_keys(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield the dotted name of every key and section of the spec."""
    for name, field in section.model_fields.items():
        yield prefix + name
        if name == "then":
            # Later stages are whole specs, and are resolved one by one.
            continue
        for option in (field.annotation, *get_args(field.annotation)):
            if isinstance(option, type) and issubclass(option, BaseModel):
                yield from _all_keys(option, f"{prefix}{name}.")
                break


def _parent_of(key: str) -> str:
    return key.rpartition(".")[0]


KEYS = tuple(_all_keys(Spec))
_SECTIONS = set(map(_parent_of, KEYS))


def _names_in(section: str) -> list[str]:
    """Return the names of a section's keys, without the section's own name."""
    return [key.rpartition(".")[2] for key in KEYS if _parent_of(key) == section]


def _unknown_key(key: str, value: Any, origin: str) -> InputError:
    """Return the error for a key that the spec does not have, with the likeliest correction."""
    section, _, name = key.rpartition(".")
    in_other_sections = [known for known in KEYS if known.endswith(f".{name}")]
    if in_other_sections:
        advice = f"Did you mean '{in_other_sections[0]}'?"
    elif section in _SECTIONS:
        advice = suggest(name, _names_in(section))
    else:
        advice = suggest(key, KEYS)
    return InputError(f"Unknown key '{key}' (set to {value}) in {origin}. {advice}")


def flatten(content: Mapping[str, Any], origin: str, prefix: str = "") -> dict[str, Any]:
    """Return nested settings by dotted key. Raises InputError for an unknown or repeated key."""
    values: dict[str, Any] = {}
    for name, value in content.items():
        key = prefix + str(name).strip().lower().replace("-", "_")
        if key not in KEYS:
            raise _unknown_key(key, value, origin)
        if key in _SECTIONS and isinstance(value, Mapping) and value:
            new_values = flatten(value, origin, f"{key}.")
        else:
            new_values = {key: value}
        if repeated := new_values.keys() & values.keys():
            raise InputError(f"The key '{repeated.pop()}' appears twice in {origin}. Keep one.")
        values |= new_values
    return values


def _is_within(key: str, section: str) -> bool:
    """Return whether a key is the section itself, or lies anywhere below it."""
    return key == section or key.startswith(f"{section}.")


def _merge(layers: Iterable[Layer]) -> _Entries:
    entries: _Entries = {}
    for layer in layers:
        for key, value in layer.values.items():
            if key in _NETWORK_SIDES:
                values = _network_side(entries, _NETWORK_SIDES[key], value)
            else:
                values = {key: value}
            for spec_key, spec_value in values.items():
                entries = _with_value(entries, spec_key, spec_value, layer)
    return entries


def _with_value(entries: _Entries, key: str, value: Any, layer: Layer) -> _Entries:
    """Return the entries with one more value, which replaces the key's earlier value or section."""
    if key in _SECTIONS and value in (None, {}):
        # For an optional section, null turns it off and {} turns it on. For any other section, an
        # empty heading changes nothing.
        is_on = any(
            _is_within(name, key) and old_value is not None
            for name, (old_value, _) in entries.items()
        )
        if key not in _OPTIONAL_SECTIONS or (value == {} and is_on):
            return entries
    # The value replaces the keys below it, and any value that was given for a section above it.
    kept = {
        name: entry
        for name, entry in entries.items()
        if not _is_within(name, key) and not _is_within(key, name)
    }
    return kept | {key: (value, layer)}


def _network_side(entries: _Entries, side: str, length: Any) -> dict[str, Any]:
    """Return the spec keys that give the network's input this height or width."""
    resize_key, crop_key = f"resize.{side}", f"crop.{side}"
    if crop_key not in entries:
        return {resize_key: length}
    old_resize = entries[resize_key][0] if resize_key in entries else getattr(Spec().resize, side)
    try:
        new_crop = _SIDE.validate_python(length)
        old_resize = _SIDE.validate_python(old_resize)
        old_crop = _SIDE.validate_python(entries[crop_key][0])
    except ValidationError:
        # The invalid value is reported when the merged spec is validated.
        return {crop_key: length}
    # The resize is scaled too, so that the crop keeps the same fraction of the resized image.
    return {crop_key: new_crop, resize_key: new_crop * old_resize // old_crop}


def show(value: Any) -> str:
    """Format a value as a user would write it. Three equal channels are shown as one number."""
    if isinstance(value, list | tuple):
        parts = [show(item) for item in value]
        if len(parts) == 3 and len(set(parts)) == 1:
            return parts[0]
        return f"[{', '.join(parts)}]"
    if isinstance(value, float):
        return f"{value:g}"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) or "''"
