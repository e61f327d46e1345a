"""What a file shows, by OpenCV wherever OpenCV is right."""

import io
import struct
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

# OpenCV multiplies a TIFF's colours by its alpha.
_BY_OPENCV = ("JPEG", "MPO", "PNG", "BMP")
_ORIENTATION = 0x0112


@dataclass(frozen=True)
class Decoded:
    rgb: np.ndarray
    is_jpeg: bool = False
    # Grey levels by which right decoders differ on this kind of file.
    leeway: int = 0


def decode(data: bytes, exif_orientation: bool = True) -> Decoded:
    """Raises OSError for a file that cannot be read."""
    with Image.open(io.BytesIO(data)) as file:
        deep = file.mode.startswith("I") or (file.format == "PNG" and data[24] == 16)
        # CMYK has no one conversion to RGB, and 16 bits may be rounded or cut to 8.
        leeway = 2 if file.mode == "CMYK" else int(deep)
        # Both libraries turn a TIFF as they read it, and OpenCV a PNG. But OpenCV 4 misses the EXIF
        # block of a JPEG when XMP precedes it.
        turns_itself = file.format in ("TIFF", "PNG")
        if file.format not in _BY_OPENCV and not deep:
            rgb = np.asarray(file.convert("RGBA").convert("RGB"))
        else:
            as_stored = 0 if exif_orientation and turns_itself else cv2.IMREAD_IGNORE_ORIENTATION
            flags = cv2.IMREAD_COLOR_RGB | as_stored
            rgb = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
            if rgb is None:
                raise OSError("OpenCV cannot decode it")
        if exif_orientation and not turns_itself:
            rgb = _upright(rgb, _orientation(file))
        return Decoded(rgb, file.format in ("JPEG", "MPO"), leeway)


def _orientation(file: Image.Image) -> object:
    exif = Image.Exif()
    # A block that cannot be read turns nothing, in any decoder.
    with suppress(SyntaxError, struct.error):
        exif.load(file.info.get("exif", b""))
    return exif.get(_ORIENTATION)


def _upright(rgb: np.ndarray, orientation: object) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        rgb = rgb.transpose(1, 0, 2)
    if orientation in (2, 3, 6, 7):
        rgb = rgb[:, ::-1]
    if orientation in (3, 4, 7, 8):
        rgb = rgb[::-1]
    return np.ascontiguousarray(rgb)
