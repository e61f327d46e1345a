"""All that a client needs to know of a served pipeline: one JSON document in its ensemble.

A reader ignores the keys that it does not know. So a key may be added at any time, and the version
rises only for a change that an older client would misread.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, TypeVar

from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.runtime.headers import UploadLimits

VERSION = 2
_LARGEST_FLOAT16 = 65504

T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    """An input beside the image."""

    dtype: str
    low: float
    high: float
    default: Sequence[float]
    # Whether a request must carry it, even at its default.
    required: bool

    @classmethod
    def fill(cls, default: Sequence[float], dtype: str) -> "Option":
        high = {"uint8": 255, "uint16": 65535}.get(dtype, _LARGEST_FLOAT16)
        return cls(dtype, -high if dtype == "float32" else 0, high, default, True)

    @classmethod
    def size(cls, height: int, width: int, longest: int) -> "Option":
        return cls("int32", 1, longest, (height, width), True)

    @classmethod
    def threshold(cls, default: float) -> "Option":
        return cls("float32", 0, 1, (default,), False)


@dataclass(frozen=True)
class Fit:
    """The size that a letterbox fits its image into."""

    height: int
    width: int
    upscale: bool


@dataclass(frozen=True)
class LaterStage:
    name: str
    result: str
    labels: Sequence[str] | None
    # The stage whose boxes it answers for. None is the first network.
    detector: str | None


@dataclass(frozen=True)
class Contract:
    name: str
    # Changes with any file of the pipeline's steps.
    fingerprint: str
    input: str
    limits: UploadLimits
    options: Mapping[str, Option]
    # The most images in one request or, with `exact_batch`, the only number.
    batch_size: int
    exact_batch: bool
    batched_outputs: bool
    # Whether another client's bad image can fail a request.
    merges_requests: bool
    layout: str
    fit: Fit | None
    # "pixels", "outputs", "classes", "boxes", "vectors", "segments", "depth", "text" or "points".
    result: str
    # The class names of boxes or segments, by number.
    labels: Sequence[str] | None
    # The outputs that make up that result, each with a batch axis. None stands for all.
    answer: Sequence[str] | None = None
    input_dtype: str = "uint8"
    channels: int = 3
    tensor_channels: int = 3
    # The length that a clip is brought to.
    frames: int | None = None
    # The pipeline's own version, once it has several.
    release: int | None = None
    stages: Sequence[LaterStage] = ()
    # The models that its steps call, which its ensemble does not list.
    calls: Sequence[str] = ()
    version: int = VERSION

    def as_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))


def _from_known_keys(kind: type[T], content: Mapping[str, Any]) -> T:
    known = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{key: value for key, value in content.items() if key in known})


def steps_of(ensemble: Any) -> list[str]:
    """The models that an ensemble runs."""
    listed = [step.model_name for step in ensemble.ensemble_scheduling.step]
    return [*listed, *read_contract(ensemble).calls]


def read_contract(ensemble: Any) -> Contract:
    """Read the contract from an ensemble's config."""
    name, parameters = ensemble.name, ensemble.parameters
    if tensors.CONTRACT_PARAMETER not in parameters:
        if tensors.SPEC_PARAMETER in parameters:
            raise InputError(
                f"'{name}' was written by preproc-gen 0.1, whose pipelines can return wrong "
                "pixels. Run `preproc-gen regenerate` on its repository, and restart any server "
                "that serves it."
            )
        raise InputError(
            f"'{name}' is not an ensemble that preproc-gen wrote. Give the pipeline's name, "
            "or examine this model with `preproc-gen audit`."
        )
    try:
        return _parsed(name, json.loads(parameters[tensors.CONTRACT_PARAMETER].string_value))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"The parameters of '{name}' are damaged ({error!r}). Run `preproc-gen regenerate "
            "--force` on its repository, and restart the server."
        ) from error


def _parsed(name: str, content: Mapping[str, Any]) -> Contract:
    if content["version"] > VERSION or content["input"] not in tensors.INPUT_KINDS:
        raise InputError(f"'{name}' was written by a later release. Upgrade preproc-gen.")
    options = {
        key: each
        for key, each in content["options"].items()
        if isinstance(each, dict) and "dtype" in each
    }
    parts = {
        "limits": _from_known_keys(UploadLimits, content["limits"]),
        "options": {key: _from_known_keys(Option, each) for key, each in options.items()},
        "stages": [_from_known_keys(LaterStage, each) for each in content.get("stages", ())],
        "calls": content.get("calls", []),
        "fit": content["fit"] and _from_known_keys(Fit, content["fit"]),
    }
    return _from_known_keys(Contract, {**content, **parts})
