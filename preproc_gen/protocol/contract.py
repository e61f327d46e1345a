"""This module defines the contract, which tells a client how to call a served pipeline.

The contract is a JSON document in the parameters of the pipeline's ensemble. A client ignores keys
that it does not know. So a key may be added at any time, and the version rises only for a change
that an older client would misread.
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
    """Describes an input other than the image, such as a threshold, with its range and default."""

    dtype: str
    low: float
    high: float
    default: Sequence[float]
    # Whether a request must carry it, even at its default.
    required: bool

    @classmethod
    def fill(cls, default: Sequence[float], dtype: str) -> "Option":
        """Describe the `fill` input, which is the padding's colour."""
        high = {"uint8": 255, "uint16": 65535}.get(dtype, _LARGEST_FLOAT16)
        low = -high if dtype == "float32" else 0
        return cls(dtype, low, high, default, required=True)

    @classmethod
    def size(cls, height: int, width: int, longest: int) -> "Option":
        """Describe the `size` input, which is the canvas's height and width."""
        return cls("int32", low=1, high=longest, default=(height, width), required=True)

    @classmethod
    def threshold(cls, default: float) -> "Option":
        """Describe a threshold, which a request may leave out."""
        return cls("float32", low=0, high=1, default=(default,), required=False)


@dataclass(frozen=True)
class Fit:
    """Holds the size that a letterbox fits its image into."""

    height: int
    width: int
    # Whether a smaller image is enlarged to that size.
    upscale: bool


@dataclass(frozen=True)
class LaterStage:
    """Describes a later stage, which is a network that runs on the boxes of an earlier one."""

    name: str
    # The kind of result, in the same words as `Contract.result`.
    result: str
    labels: Sequence[str] | None
    # The stage whose boxes it receives. None stands for the first network.
    detector: str | None


@dataclass(frozen=True)
class Contract:
    """Holds everything that a client needs to know about one version of a pipeline."""

    name: str
    # A hash of all the files of the pipeline's steps.
    fingerprint: str
    # The kind of input, which is a key of `tensors.INPUT_KINDS`.
    input: str
    limits: UploadLimits
    options: Mapping[str, Option]
    # The most images in one request. With `exact_batch`, a request must have exactly so many.
    batch_size: int
    exact_batch: bool
    # Whether every output has a batch axis.
    batched_outputs: bool
    # Whether Triton batches requests together, so that another client's bad image can fail one.
    merges_requests: bool
    # The order of the axes of `pixels`: "chw", "hwc" or "tchw".
    layout: str
    # The target size of a letterbox. It is None for any other kind of resize.
    fit: Fit | None
    # The kind of result: "pixels", "outputs", "classes", "boxes", "vectors", "segments", "depth",
    # "text" or "points".
    result: str
    # The class names of boxes or segments, by number.
    labels: Sequence[str] | None
    # The names of the outputs that make up the result, each with a batch axis. None means all.
    answer: Sequence[str] | None = None
    input_dtype: str = "uint8"
    # The number of channels that a client sends, and the number that the network receives.
    channels: int = 3
    tensor_channels: int = 3
    # The number of frames that the network receives for a video clip.
    frames: int | None = None
    # The pipeline's version number, once it has several versions.
    release: int | None = None
    stages: Sequence[LaterStage] = ()
    # The models that the pipeline's steps call themselves. The ensemble does not list these.
    calls: Sequence[str] = ()
    # The version of this document's format. The pipeline's own version is `release`.
    version: int = VERSION

    def as_json(self) -> str:
        """Return the text that is stored in the ensemble's config."""
        return json.dumps(asdict(self), separators=(",", ":"))


def _from_known_keys(kind: type[T], content: Mapping[str, Any]) -> T:
    """Build a dataclass from the keys that it has fields for, and ignore the others."""
    known = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{key: value for key, value in content.items() if key in known})


def steps_of(ensemble: Any) -> list[str]:
    """Return the names of all models that an ensemble runs, directly or through a step."""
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
        return _parse_contract(
            name, json.loads(parameters[tensors.CONTRACT_PARAMETER].string_value)
        )
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"The parameters of '{name}' are damaged ({error!r}). Run `preproc-gen regenerate "
            "--force` on its repository, and restart the server."
        ) from error


def _parse_contract(name: str, content: Mapping[str, Any]) -> Contract:
    """Build the contract from its JSON content."""
    if content["version"] > VERSION or content["input"] not in tensors.INPUT_KINDS:
        raise InputError(f"'{name}' was written by a later release. Upgrade preproc-gen.")
    # A later release may add a key here whose value does not describe an option.
    options = {
        key: option
        for key, option in content["options"].items()
        if isinstance(option, dict) and "dtype" in option
    }
    nested_objects = {
        "limits": _from_known_keys(UploadLimits, content["limits"]),
        "options": {key: _from_known_keys(Option, option) for key, option in options.items()},
        "stages": [_from_known_keys(LaterStage, stage) for stage in content.get("stages", ())],
        "calls": content.get("calls", []),
        "fit": _from_known_keys(Fit, content["fit"]) if content["fit"] else None,
    }
    return _from_known_keys(Contract, {**content, **nested_objects})
