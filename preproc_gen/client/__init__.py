"""The SDK. Importing it needs only numpy and tritonclient."""

from preproc_gen.client.client import Client
from preproc_gen.client.geometry import Geometry
from preproc_gen.client.results import Classification, Detections, Preprocessed, collate
from preproc_gen.errors import ImageError, InputError, PreprocGenError, ServerError

__all__ = [
    "Classification",
    "Client",
    "Detections",
    "Geometry",
    "ImageError",
    "InputError",
    "PreprocGenError",
    "Preprocessed",
    "ServerError",
    "collate",
]
