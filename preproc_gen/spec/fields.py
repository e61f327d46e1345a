"""Field types that accept values as people type them."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

T = TypeVar("T")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def _spelled_with(separator: str) -> BeforeValidator:
    def respell(value: Any) -> Any:
        if isinstance(value, str):
            return re.sub(r"[-_ ]", separator, value.strip().lower())
        return value

    return BeforeValidator(respell)


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.strip("()[] ").split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _three_channels(value: Any) -> Any:
    values = _as_list(value)
    if len(values) not in (1, 3):
        raise ValueError("give one number, or three for the three channels")
    return list(values) * (3 // len(values))


def _model_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise ValueError(
            "a model name has up to 100 ASCII letters, digits, '_', '-' and '.', "
            "and starts with a letter or a digit"
        )
    return name


Word = Annotated[T, _spelled_with("_")]
HyphenatedWord = Annotated[T, _spelled_with("-")]
Several = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
PerChannel = Annotated[tuple[T, T, T], BeforeValidator(_three_channels)]
ModelName = Annotated[str, AfterValidator(_model_name)]
Side = Annotated[int, Field(ge=1, le=16384)]
Margin = Annotated[int, Field(ge=0, le=16384)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
