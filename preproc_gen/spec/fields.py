"""This module defines the spec's field types, which accept values as people write them."""

import re
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

T = TypeVar("T")
U = TypeVar("U")


class Section(BaseModel):
    """The spec and its sections derive from this frozen model, which refuses unknown keys."""

    # Defaults are validated too, so that 4 becomes 4.0 as it does when a manifest is read back.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )


def _spelled_with(separator: str) -> BeforeValidator:
    """Return a validator that lower-cases a word, and turns '-', '_' and ' ' into `separator`."""

    def respell(value: object) -> object:
        if isinstance(value, str):
            return re.sub(r"[-_ ]", separator, value.strip().lower())
        return value

    return BeforeValidator(respell)


def _as_list(value: object) -> list[object]:
    """Accept a list, one value, or text such as "1, 2, 3"."""
    if isinstance(value, str):
        return [part.strip() for part in value.strip("()[] ").split(",")]
    return list(value) if isinstance(value, list | tuple) else [value]


def _for_each_channel(value: object) -> object:
    """Repeat a single number for three channels. `Spec` adapts it to any other count."""
    values = _as_list(value)
    if not values:
        raise ValueError("give one number, or one for each channel")
    return values * 3 if len(values) == 1 else values


def _checked_model_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise ValueError(
            "a model name has up to 100 ASCII letters, digits, '_', '-' and '.', "
            "and starts with a letter or a digit"
        )
    return name


# A word is a choice from a list, however it is spelled: "Not Larger" becomes "not_larger".
Word = Annotated[T, _spelled_with("_")]
HyphenatedWord = Annotated[T, _spelled_with("-")]
# These tuples may be written as a list, as text with commas, or as a single value.
Several = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
Pair = Annotated[tuple[T, U], BeforeValidator(_as_list)]
PerChannel = Annotated[tuple[T, ...], BeforeValidator(_for_each_channel)]
ModelName = Annotated[str, AfterValidator(_checked_model_name)]
KubernetesName = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")]
# A side is an image's height or width, in pixels.
LONGEST_SIDE = 16384
Side = Annotated[int, Field(ge=1, le=LONGEST_SIDE)]
# `resize.width` is also the length of a signal, which may be far longer than an image's side.
Length = Annotated[int, Field(ge=1, le=100_000_000)]
Margin = Annotated[int, Field(ge=0, le=LONGEST_SIDE)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
