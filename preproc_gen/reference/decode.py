"""What a file shows, by OpenCV wherever OpenCV is right."""

import io
import math
import struct
from contextlib import suppress
from dataclasses import dataclass, replace

import cv2
import numpy as np
from PIL import Image

from preproc_gen.reference.geometry import resized_size
from preproc_gen.spec.model import Spec

# OpenCV multiplies a TIFF's colours by its alpha.
_BY_OPENCV = ("JPEG", "MPO", "PNG", "BMP")
_ORIENTATION = 0x0112
# These flags hold only the factor.
_REDUCTIONS = {factor: getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{factor}") for factor in (8, 4, 2)}


@dataclass(frozen=True)
class Decoded:
    # Or the array itself, where a spec takes another kind.
    rgb: np.ndarray
    is_jpeg: bool = False
    # Grey levels by which right decoders differ on this kind of file.
    tolerance: int = 0
    # The upright height and width of the file, if fewer pixels than that were decoded.
    size: tuple[int, int] | None = None


def decode_for(spec: Spec, data: bytes) -> Decoded:
    """With the spec's depth and reduction."""
    upright = spec.decode.exif_orientation
    whole = decode(data, upright, cv2.IMREAD_ANYDEPTH * (spec.input_dtype != "uint8"))
    if spec.decode.reduced and whole.is_jpeg:
        height, width = whole.rgb.shape[:2]
        rows, columns = resized_size(spec.resize, height, width)
        most = min(height // rows, width // columns)
        for factor, flag in _REDUCTIONS.items():
            if factor <= most and math.gcd(height, width) % factor == 0:
                return replace(decode(data, upright, flag), size=(height, width))
    return whole


def decode(data: bytes, exif_orientation: bool = True, opencv_flags: int = 0) -> Decoded:
    """Raises OSError for a file that cannot be read."""
    if data[4:8] == b"ftyp":
        with suppress(ImportError):
            import pillow_heif

            pillow_heif.register_heif_opener()
    with Image.open(io.BytesIO(data)) as file:
        deep = file.mode.startswith("I") or (file.format == "PNG" and data[24] == 16)
        keeps_depth = opencv_flags == cv2.IMREAD_ANYDEPTH
        # CMYK has no one conversion to RGB, and 16 bits may be rounded or cut to 8.
        tolerance = 2 if file.mode == "CMYK" else int(deep and not keeps_depth)
        # Both libraries turn a TIFF as they read it, and OpenCV a PNG. But OpenCV 4 misses the EXIF
        # block of a JPEG when XMP precedes it.
        turns_itself = file.format in ("TIFF", "PNG")
        if file.format not in _BY_OPENCV and not deep and not keeps_depth:
            rgb = np.asarray(file.convert("RGBA").convert("RGB"))
        else:
            as_stored = 0 if exif_orientation and turns_itself else cv2.IMREAD_IGNORE_ORIENTATION
            flags = cv2.IMREAD_COLOR_RGB | as_stored | opencv_flags
            rgb = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
            if rgb is None:
                raise OSError("OpenCV cannot decode it")
        if exif_orientation and not turns_itself:
            rgb = _upright(rgb, _orientation(file))
        return Decoded(rgb, file.format in ("JPEG", "MPO"), tolerance)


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
