"""Triton containers, and the DALI inside each."""

import re
from importlib.metadata import PackageNotFoundError, version
from typing import Annotated

from pydantic import AfterValidator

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


def _checked(text: str) -> str:
    tag = text.strip().removesuffix("-py3")
    if not re.fullmatch(r"\d\d\.(0[1-9]|1[0-2])", tag):
        raise ValueError(f"a Triton tag is a year and a month, such as {DEFAULT_TAG}")
    if tag < min(_DALI_SINCE):
        raise ValueError(f"use {min(_DALI_SINCE)} or a later tag")
    return tag


Tag = Annotated[str, AfterValidator(_checked)]


def dali_version(tag: str) -> str:
    """The DALI of a container. A tag past the table gets the last known one."""
    return _DALI_SINCE[max(first for first in _DALI_SINCE if first <= tag)]


def is_known(tag: str) -> bool:
    return tag <= max(_DALI_SINCE)


def container_image(tag: str) -> str:
    return f"nvcr.io/nvidia/tritonserver:{tag}-py3"


def installed_dali() -> str | None:
    try:
        return version("nvidia-dali-cuda120")
    except PackageNotFoundError:
        return None
