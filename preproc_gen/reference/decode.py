"""This module decodes a file with OpenCV, or with another library where OpenCV is wrong."""

import io
import math
import struct
from contextlib import suppress
from dataclasses import dataclass, replace

import cv2
import numpy as np
from PIL import Image

from preproc_gen.reference import tiffs, transparency
from preproc_gen.reference.geometry import resized_size
from preproc_gen.spec.model import Spec

_ORIENTATION_TAG = 0x0112
_PNG_BITS_OFFSET = 24
# These flags hold only the factor, so they can be combined with a flag for colour.
_REDUCTION_FLAGS = {
    factor: getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{factor}") for factor in (8, 4, 2)
}


@dataclass(frozen=True)
class Decoded:
    """Holds the pixels that the reference starts from."""

    # This is the input array itself for a pipeline that does not take photos.
    rgb: np.ndarray
    is_jpeg: bool = False
    # The grey levels by which correct decoders may differ on this kind of file.
    tolerance: int = 0
    # The file's upright height and width, if it was decoded at a smaller size.
    size: tuple[int, int] | None = None


def decode(data: bytes, exif_orientation: bool = True) -> Decoded:
    """Return a file's 8-bit RGB pixels, with alpha dropped. An unreadable file raises OSError."""
    return decode_for(Spec().changed("decode", exif_orientation=exif_orientation), data)


def decode_for(spec: Spec, data: bytes) -> Decoded:
    """Return a file's pixels under a spec's `decode` settings and input type."""
    image = _decode(spec, data)
    if spec.decode.reduced and image.is_jpeg:
        height, width = image.rgb.shape[:2]
        rows, columns = resized_size(spec.resize, height, width)
        largest_factor = min(height // rows, width // columns)
        for factor, flag in _REDUCTION_FLAGS.items():
            if factor <= largest_factor and math.gcd(height, width) % factor == 0:
                return replace(_decode(spec, data, flag), size=(height, width))
    return image


def _decode(spec: Spec, data: bytes, reduction_flag: int = 0) -> Decoded:
    wants_alpha = spec.decode.alpha not in (None, "drop")
    is_jpeg, tolerance = False, 0
    orientation: object
    if tiffs.needs_tifffile(data):
        pixels, orientation, states_its_range = tiffs.read(data)
    else:
        with _open(data) as file:
            pixels = _read(file, data, wants_alpha, reduction_flag)
            is_jpeg, states_its_range = file.format in ("JPEG", "MPO"), False
            # CMYK has no single conversion to RGB.
            tolerance = 2 if file.mode == "CMYK" else 0
            orientation = _orientation(file, data) if spec.decode.exif_orientation else None
    if pixels.dtype == np.uint16 and spec.input_dtype == "uint8":
        bits = 16 if states_its_range else spec.decode.bits or 16
        # Some decoders round 16 bits to 8, and others cut them.
        pixels, tolerance = _to_8_bits(pixels, bits), 1
    if pixels.shape[2] == 4:
        pixels = transparency.flatten(pixels, spec.decode.alpha)
    return Decoded(_upright(pixels, orientation), is_jpeg, tolerance)


def _open(data: bytes) -> Image.Image:
    if data[4:8] == b"ftyp":
        with suppress(ImportError):
            import pillow_heif

            pillow_heif.register_heif_opener()
    return Image.open(io.BytesIO(data))


def _read(file: Image.Image, data: bytes, wants_alpha: bool, reduction_flag: int) -> np.ndarray:
    """Return RGB or RGBA as it is stored, in 8 or 16 bits."""
    has_wanted_alpha = wants_alpha and file.has_transparency_data
    has_16_bits = file.mode.startswith("I") or (
        file.format == "PNG" and data[_PNG_BITS_OFFSET] == 16
    )
    suits_opencv = file.format in ("JPEG", "MPO", "PNG", "BMP") and not has_wanted_alpha
    if not has_16_bits and not suits_opencv:
        return np.asarray(file.convert("RGBA"))
    if file.mode.startswith("I"):
        grey = np.asarray(file).astype(np.uint16)
        alpha = np.where(grey == file.info.get("transparency", -1), 0, 65535).astype(np.uint16)
        return np.dstack([grey, grey, grey, alpha])
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION | reduction_flag
    pixels = cv2.imdecode(
        np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED if has_wanted_alpha else flags
    )
    if pixels is None:
        raise OSError("OpenCV cannot decode it")
    return cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA if has_wanted_alpha else cv2.COLOR_BGR2RGB)


def _to_8_bits(pixels: np.ndarray, bits: int) -> np.ndarray:
    ranges = np.full(pixels.shape[2], 2**bits)
    if pixels.shape[2] == 4 and pixels[..., 3].max() >= 2**bits:
        # This file's alpha uses all 16 bits, although its colours do not.
        ranges[3] = 2**16
    return (pixels // (ranges // 256).astype(np.uint16)).clip(max=255).astype(np.uint8)


def _orientation(file: Image.Image, data: bytes) -> object:
    """Return the EXIF orientation. Pillow has already applied a TIFF's, which has no such block.

    OpenCV is not asked to apply it, because OpenCV 4 misses a JPEG's EXIF block after XMP.
    """
    if file.format == "PNG" and b"eXIf" in data:
        # The block may follow the pixels, where Pillow finds it only by reading them.
        file.load()
    exif = Image.Exif()
    # No decoder turns an image whose block it cannot read.
    with suppress(SyntaxError, struct.error):
        exif.load(file.info.get("exif", b""))
    return exif.get(_ORIENTATION_TAG)


def _upright(rgb: np.ndarray, orientation: object) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        rgb = rgb.transpose(1, 0, 2)
    if orientation in (2, 3, 6, 7):
        rgb = rgb[:, ::-1]
    if orientation in (3, 4, 7, 8):
        rgb = rgb[::-1]
    return np.ascontiguousarray(rgb)
