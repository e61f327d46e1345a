"""This package is the SDK. It also installs alone, from the project's `client` folder."""

from preproc_gen.client.async_client import AsyncClient
from preproc_gen.client.client import Client
from preproc_gen.client.live import Latest
from preproc_gen.protocol.errors import (
    ImageError,
    InputError,
    InputWarning,
    PreprocGenError,
    ServerError,
    SetupError,
)
from preproc_gen.protocol.geometry import Geometry
from preproc_gen.protocol.results import (
    Classification,
    ClassMap,
    DepthMap,
    Detections,
    Pose,
    Preprocessed,
    Text,
    collate,
)

__all__ = [
    "AsyncClient",
    "ClassMap",
    "Classification",
    "Client",
    "DepthMap",
    "Detections",
    "Geometry",
    "ImageError",
    "InputError",
    "InputWarning",
    "Latest",
    "Pose",
    "PreprocGenError",
    "Preprocessed",
    "ServerError",
    "SetupError",
    "Text",
    "collate",
]
