"""This module lists what each tag of NVIDIA's Triton image contains, and what it needs.

A tag is a year and a month, such as 26.06, so tags compare correctly as strings.
"""

import re
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from typing import Annotated, NamedTuple, TypeVar

from pydantic import AfterValidator

T = TypeVar("T")
DEFAULT_TAG = "26.06"
FIRST_DALI_2_TAG = "26.03"
# The first tag whose server has the option --http-max-input-size.
FIRST_TAG_WITH_HTTP_CAP = "25.06"
# The lowest CUDA compute capability of a GPU that the image supports.
MIN_COMPUTE_CAPABILITY = 7.5

# The first tag with each DALI version, from DALI_VERSION on the DALI backend's release branches.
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
    """Holds a version of ONNX Runtime, and the newest IR version and opset that it loads."""

    version: str
    ir_version: int
    opset: int


# The versions come from build.py on the server's release branches. The limits were measured by
# running each version.
_ONNX_RUNTIME_SINCE = {
    "25.01": Runtime("1.20", 10, 21),
    "25.03": Runtime("1.21", 10, 22),
    "25.05": Runtime("1.22", 10, 22),
    "25.08": Runtime("1.23", 11, 23),
    "26.02": Runtime("1.24", 13, 25),
}
# These drivers are the oldest that support CUDA 12.8, 12.9 and 13.
_DRIVER_SINCE = {"25.01": 570, "25.04": 575, "25.08": 580}


def _value_for(tag: str, table: Mapping[str, T]) -> T:
    """Return the table's value for the newest listed tag that is not after `tag`."""
    return table[max(first_tag for first_tag in table if first_tag <= tag)]


def _checked_tag(text: str) -> str:
    tag = text.strip().removesuffix("-py3")
    if not re.fullmatch(r"\d\d\.(0[1-9]|1[0-2])", tag):
        raise ValueError(f"a Triton tag is a year and a month, such as {DEFAULT_TAG}")
    if tag < min(_DALI_SINCE):
        raise ValueError(f"this tag is too old; use {min(_DALI_SINCE)} or a later tag")
    return tag


Tag = Annotated[str, AfterValidator(_checked_tag)]


def onnx_runtime(tag: str) -> Runtime:
    """Return the ONNX Runtime in the image with this tag."""
    return _value_for(tag, _ONNX_RUNTIME_SINCE)


def min_driver(tag: str) -> int:
    """Return the oldest major version of NVIDIA's driver that the image runs on."""
    return _value_for(tag, _DRIVER_SINCE)


def dali_version(tag: str) -> str:
    """Return the version of DALI in the image with this tag."""
    return _value_for(tag, _DALI_SINCE)


def is_known(tag: str) -> bool:
    """Return whether the tables cover this tag. A later tag gets the values of the last one."""
    return tag <= max(_DALI_SINCE)


def container_image(tag: str) -> str:
    """Return the full name of NVIDIA's image with this tag."""
    return f"nvcr.io/nvidia/tritonserver:{tag}-py3"


def installed_dali() -> str | None:
    """Return the version of DALI in this Python environment, or None if it has none."""
    try:
        return version("nvidia-dali-cuda120")
    except PackageNotFoundError:
        return None
