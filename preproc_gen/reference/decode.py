"""This module decodes a file with OpenCV, or with another library where OpenCV is wrong."""

import io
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
# The position of the byte in a PNG's header that gives the bits of each sample.
_PNG_BITS_OFFSET = 24
# These flags make OpenCV decode a JPEG at a fraction of its size. IMREAD_GRAYSCALE is 0, so despite
# their names they hold only the factor, and can be combined with IMREAD_COLOR.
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
        resized_height, resized_width = resized_size(spec.resize, height, width)
        largest_factor = min(height // resized_height, width // resized_width)
        for factor, flag in _REDUCTION_FLAGS.items():
            if factor <= largest_factor and height % factor == 0 and width % factor == 0:
                return replace(_decode(spec, data, flag), size=(height, width))
    return image


def _decode(spec: Spec, data: bytes, reduction_flag: int = 0) -> Decoded:
    """Decode a file, and then apply the spec's bit depth, transparency and orientation."""
    wants_alpha = spec.decode.alpha not in (None, "drop")
    is_jpeg = False
    header_gives_range = False
    tolerance = 0
    orientation: object
    if tiffs.needs_tifffile(data):
        pixels, orientation, header_gives_range = tiffs.read(data)
    else:
        with _open(data) as file:
            pixels = _read(file, data, wants_alpha, reduction_flag)
            is_jpeg = file.format in ("JPEG", "MPO")
            if file.mode == "CMYK":
                # CMYK has no single conversion to RGB.
                tolerance = 2
            orientation = _orientation(file, data) if spec.decode.exif_orientation else None
    if pixels.dtype == np.uint16 and spec.input_dtype == "uint8":
        bits = spec.decode.bits or 16
        if header_gives_range:
            # `tiffs.read` has already scaled these samples to 16 bits.
            bits = 16
        pixels = _to_8_bits(pixels, bits)
        # Some decoders round 16 bits to 8, and others truncate them.
        tolerance = 1
    if pixels.shape[2] == 4:
        pixels = transparency.flatten(pixels, spec.decode.alpha)
    return Decoded(_upright(pixels, orientation), is_jpeg, tolerance)


def _open(data: bytes) -> Image.Image:
    """Open a file with Pillow. A HEIF or AVIF file, which has "ftyp", may need a plugin."""
    if data[4:8] == b"ftyp":
        with suppress(ImportError):
            import pillow_heif

            pillow_heif.register_heif_opener()
    return Image.open(io.BytesIO(data))


def _read(file: Image.Image, data: bytes, wants_alpha: bool, reduction_flag: int) -> np.ndarray:
    """Return RGB or RGBA pixels in 8 or 16 bits, without applying the EXIF orientation."""
    has_wanted_alpha = wants_alpha and file.has_transparency_data
    # Pillow's modes "I" and "I;16" hold one grey channel of more than 8 bits.
    is_16_bit_grey = file.mode.startswith("I")
    is_16_bit_png = file.format == "PNG" and data[_PNG_BITS_OFFSET] == 16
    suits_opencv = file.format in ("JPEG", "MPO", "PNG", "BMP") and not has_wanted_alpha
    if is_16_bit_grey:
        grey = np.asarray(file).astype(np.uint16)
        transparent_level = file.info.get("transparency", -1)
        alpha = np.where(grey == transparent_level, 0, 65535).astype(np.uint16)
        return np.dstack([grey, grey, grey, alpha])
    # Pillow would reduce a 16-bit colour PNG to 8 bits, so OpenCV always reads that.
    if not is_16_bit_png and not suits_opencv:
        return np.asarray(file.convert("RGBA"))
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION | reduction_flag
    if has_wanted_alpha:
        flags = cv2.IMREAD_UNCHANGED
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise OSError("OpenCV cannot decode it")
    return cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA if has_wanted_alpha else cv2.COLOR_BGR2RGB)


def _to_8_bits(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Scale 16-bit samples, of which only the lowest `bits` are in use, to 8 bits."""
    ranges = np.full(pixels.shape[2], 2**bits)
    if pixels.shape[2] == 4 and pixels[..., 3].max() >= 2**bits:
        # This file's alpha uses all 16 bits, although its colours do not.
        ranges[3] = 2**16
    divisors = (ranges // 256).astype(np.uint16)
    return (pixels // divisors).clip(max=255).astype(np.uint8)


def _orientation(file: Image.Image, data: bytes) -> object:
    """Return the orientation in the file's EXIF block, or None if there is none.

    A TIFF has no EXIF block, and Pillow has already applied its orientation.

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
    """Turn and mirror an image as its EXIF orientation, a number from 1 to 8, says."""
    if orientation in (5, 6, 7, 8):
        rgb = rgb.transpose(1, 0, 2)
    if orientation in (2, 3, 6, 7):
        rgb = rgb[:, ::-1]
    if orientation in (3, 4, 7, 8):
        rgb = rgb[::-1]
    return np.ascontiguousarray(rgb)
