"""Triton containers, what each holds and what it needs."""

import re
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from typing import Annotated, NamedTuple, TypeVar

from pydantic import AfterValidator

T = TypeVar("T")
DEFAULT_TAG = "26.06"
FIRST_DALI_2_TAG = "26.03"

# The first tag of each DALI version, from DALI_VERSION on the backend's release branches.
_DALI_SINCE = {
    "25.01": "1.45.0",
    "25.02": "1.44.0",
    "25.04": "1.47.0",
    "25.05": "1.49.0",
    "25.08": "1.51.2",
    "26.02": "1.53.0",
    FIRST_DALI_2_TAG: "2.0.0",
    "26.05": "2.1.0",
    DEFAULT_TAG: "2.1.1",
}


class Runtime(NamedTuple):
    """An onnxruntime, and the newest files that it loads."""

    version: str
    ir_version: int
    opset: int


# The versions are from build.py on the server's release branches, and the limits from running each.
_ONNX_RUNTIME_SINCE = {
    "25.01": Runtime("1.20", 10, 21),
    "25.03": Runtime("1.21", 10, 22),
    "25.05": Runtime("1.22", 10, 22),
    "25.08": Runtime("1.23", 11, 23),
    "26.02": Runtime("1.24", 13, 25),
}
# For CUDA 12.8, 12.9 and 13.
_DRIVER_SINCE = {"25.01": 570, "25.04": 575, "25.08": 580}
LEAST_COMPUTE_CAPABILITY = 7.5
FIRST_TAG_WITH_HTTP_CAP = "25.06"


def _at(tag: str, since: Mapping[str, T]) -> T:
    """A tag past the table gets the last known value."""
    return since[max(first for first in since if first <= tag)]


def onnx_runtime(tag: str) -> Runtime:
    return _at(tag, _ONNX_RUNTIME_SINCE)


def least_driver(tag: str) -> int:
    return _at(tag, _DRIVER_SINCE)


def _checked(text: str) -> str:
    tag = text.strip().removesuffix("-py3")
    if not re.fullmatch(r"\d\d\.(0[1-9]|1[0-2])", tag):
        raise ValueError(f"a Triton tag is a year and a month, such as {DEFAULT_TAG}")
    if tag < min(_DALI_SINCE):
        raise ValueError(f"use {min(_DALI_SINCE)} or a later tag")
    return tag


Tag = Annotated[str, AfterValidator(_checked)]


def dali_version(tag: str) -> str:
    return _at(tag, _DALI_SINCE)


def is_known(tag: str) -> bool:
    return tag <= max(_DALI_SINCE)


def container_image(tag: str) -> str:
    return f"nvcr.io/nvidia/tritonserver:{tag}-py3"


def installed_dali() -> str | None:
    try:
        return version("nvidia-dali-cuda120")
    except PackageNotFoundError:
        return None
