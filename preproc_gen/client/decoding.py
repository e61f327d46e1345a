"""This module decodes an image in the client.

That is needed if the pipeline takes raw pixels, or if the server cannot read the file's format.
It follows the pipeline's `decode` settings, so the result is what the server's decoder would give.
Pillow is imported where it is used, so that a program that sends only JPEGs never loads it.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from preproc_gen.client.arrays import Form
from preproc_gen.runtime.formats import flatten, pillow, tiff
from preproc_gen.runtime.formats.orientation import upright
from preproc_gen.runtime.formats.png import Png
from preproc_gen.runtime.headers import UploadLimits
from preproc_gen.runtime.refusals import Refused

if TYPE_CHECKING:
    from PIL import Image

# Only photo formats are allowed, because some of Pillow's other readers run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM")
# A HEIC file begins with a box of the type "ftyp", which names one of these brands.
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
# The position of the byte that holds a PNG's bit depth.
_PNG_BITS_OFFSET = 24
_JPEG_AND_BMP_SIGNATURES = (b"\xff\xd8", b"BM")
# The value of a TIFF's PlanarConfiguration tag when each band is stored separately.
_TIFF_SEPARATE_PLANES = 2


def decode_file(limits: UploadLimits, data: bytes, unknown_format: str) -> np.ndarray:
    """Return a file's upright 8-bit RGB pixels.

    Raises:
        Refused: The file cannot be decoded. If no reader knows it, `unknown_format` is the reason.
    """
    from PIL import Image

    with _errors_as_refusals(unknown_format):
        if data.startswith(tiff.SIGNATURES):
            header = limits.screen(data)
            return flatten.to_rgb(pillow.read_tiff(data), limits.alpha, limits.bits_for(header))
        if data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS:
            return _decode_heic(limits, data)
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            _check_pillow_image(limits, image, Form())
            samples = pillow.read_samples(image)
            if image.format == "PNG" and data[_PNG_BITS_OFFSET] == 16:
                samples = _with_all_16_bits(limits, data, samples)
            return _turn_upright(limits, image, flatten.to_rgb(samples, limits.alpha, limits.bits))


def decode_pillow(limits: UploadLimits, image: Image.Image, form: Form) -> np.ndarray:
    """Return a Pillow image's upright pixels, converted to RGB if `form` is an 8-bit photo."""
    with _errors_as_refusals():
        _check_pillow_image(limits, image, form)
        if (form.channels, form.dtype) != (3, "uint8"):
            return _turn_upright(limits, image, np.asarray(image))
        rgb = flatten.to_rgb(pillow.read_samples(image), limits.alpha, limits.bits)
        return _turn_upright(limits, image, rgb)


def copy_pillow(limits: UploadLimits, image: Image.Image, form: Form) -> Image.Image:
    """Return a copy of a Pillow image that does not depend on its file staying open."""
    from PIL import Image

    with _errors_as_refusals():
        _check_pillow_image(limits, image, form)
        if form.is_photo and image.format == "TIFF" and image.mode.startswith("I"):
            # A copy loses the TIFF tags that give the range of the samples, so apply them now.
            return Image.fromarray(pillow.read_samples(image)[..., 0])
        return image.copy()


def compress_as_png(pixels: np.ndarray) -> bytes:
    """Return a small PNG of 8-bit pixels. Pillow's predictors compress photos well."""
    from PIL import Image

    file = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def count_frames(data: bytes) -> int:
    """Count a file's pages or frames. A JPEG's previews and depth maps do not count."""
    # An animated PNG has an acTL chunk before its first pixel data, which is the IDAT chunk.
    is_still_png = data.startswith(b"\x89PNG") and b"acTL" not in data[:4096].partition(b"IDAT")[0]
    if is_still_png or data.startswith(_JPEG_AND_BMP_SIGNATURES):
        return 1
    from PIL import Image

    # If the file is damaged, decoding it will report that.
    with suppress(Exception), Image.open(io.BytesIO(data), formats=_FORMATS) as image:
        return getattr(image, "n_frames", 1)
    return 1


def _check_pillow_image(limits: UploadLimits, image: Image.Image, form: Form) -> None:
    """Refuse a Pillow image that is too large, or whose samples cannot be trusted."""
    limits.check_area(*image.size)
    if image.mode == "P" and form.channels != 3:
        raise Refused(f"it has a palette; convert it to {form}")
    # Pillow's mode F is float. Its mode I has 32 bits, and only PNG and PPM files say how many of
    # them are in use.
    has_unknown_range = image.mode == "F" or (
        image.mode == "I" and image.format not in ("PNG", "PPM")
    )
    if has_unknown_range and form.dtype == "uint8":
        raise Refused(tiff.UNKNOWN_RANGE)
    tags = getattr(image, "tag_v2", {})
    if tags.get(tiff.PLANAR) == _TIFF_SEPARATE_PLANES and tags.get(tiff.BANDS, 1) > 1:
        is_grey = tags.get(tiff.PHOTOMETRIC) in (tiff.WHITE_IS_ZERO, tiff.BLACK_IS_ZERO)
        if is_grey or np.max(tags.get(tiff.BITS, 8)) > 8:
            raise Refused(
                "it is a Pillow image of a TIFF whose bands Pillow misreads; pass the file's path "
                "or its bytes"
            )


def _with_all_16_bits(limits: UploadLimits, data: bytes, samples: np.ndarray) -> np.ndarray:
    """Decode a 16-bit PNG again if Pillow kept only its high bytes, and the low ones matter."""
    if samples.dtype == np.uint16 or limits.bits == 16:
        return samples
    # If the high bytes alone prove that the file uses the full 16-bit range, they are enough.
    if limits.bits is None and flatten.uses_full_16_bit_range(
        samples[..., :3].astype(np.uint16) << 8
    ):
        return samples
    return Png(memoryview(data)).read_samples()


def _decode_heic(limits: UploadLimits, data: bytes) -> np.ndarray:
    try:
        import pillow_heif
    except ImportError as error:
        raise Refused("it is a HEIC photo; run `pip install pillow-heif`, or convert it") from error
    # libheif turns the photo upright, by the container's own record.
    photo = pillow_heif.open_heif(io.BytesIO(data))
    limits.check_area(*photo.size)
    return flatten.to_rgb(pillow.read_samples(photo.to_pillow()), limits.alpha, bits=16)


def _turn_upright(limits: UploadLimits, image: Image.Image, pixels: np.ndarray) -> np.ndarray:
    """Apply the EXIF orientation of `image` to its pixels. The image must already be loaded."""
    if not limits.upright:
        return pixels
    return np.ascontiguousarray(upright(pixels, pillow.read_orientation(image)))


@contextmanager
def _errors_as_refusals(unknown_format: str = "it is corrupt") -> Iterator[None]:
    """Turn any error from Pillow into a refusal of the image."""
    from PIL import Image, UnidentifiedImageError

    try:
        yield
    except Refused:
        raise
    except UnidentifiedImageError as error:
        raise Refused(unknown_format) from error
    except Image.DecompressionBombError as error:
        raise Refused(f"it is over the limit in megapixels: {error}") from error
    except Exception as error:  # On a damaged file, Pillow raises errors of every class.
        raise Refused(f"it is truncated or corrupt: {error}") from error
