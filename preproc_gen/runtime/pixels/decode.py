"""This module decodes a file, whose header has been checked, to upright RGB pixels."""

import io
from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from ..formats import bmp, flatten, pillow
from ..formats.png import Png
from ..headers import Header
from ..refusals import Refused
from .geometry import resized_size
from .settings import Settings

_UNREADABLE = "it is truncated or corrupt, or of a kind that the decoder cannot read"
_MAX_REUSED_BUFFER_BYTES = 256_000_000
_OPENCV_FLAG_BY_REDUCTION = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
# The EXIF orientations that swap the height and the width.
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
# The code for cv2.flip that finishes turning an image upright, after any transposition.
_FLIP_CODES: dict[object, int] = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


class Decoder:
    """Decodes files one at a time, into a buffer that it reuses."""

    def __init__(self, settings: Settings, only_rgb: bool = False) -> None:
        self._settings, self._limits = settings, settings.limits
        self._buffer = np.empty(0, np.uint8)
        if Image.MAX_IMAGE_PIXELS:
            # Pillow must not refuse a size that the spec allows. Each header is checked before.
            Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, settings.limits.max_pixels)
        # The SIMD resizer reads pixels of four bytes in place, but must copy those of three.
        stays_in_colour = settings.color != "gray" and not settings.gray
        wants_four_bytes = settings.smooths and stays_in_colour and not only_rgb
        self._colorspace = "RGBX" if wants_four_bytes else "RGB"

    def decode(
        self, data: bytes, header: Header, target: Sequence[int] | None
    ) -> tuple[np.ndarray, tuple[int, int]]:
        """Return the pixels, and the file's upright height and width before any reduction.

        Under `decode.reduced`, a JPEG may be decoded at a reduced size. That size depends on
        `target`, which is the height and width that the request asks for, if it does.

        The pixels are valid until the next call. Unless `only_rgb` was set, they may have a
        fourth channel, which is only filler.

        Raises:
            Refused: The file cannot be decoded, or would come out blank.
        """
        if self._limits.deep and header.bits <= 8:
            raise Refused(
                f"it is a {header.kind} of 8 bits, and this pipeline takes 16; send a 16-bit PNG "
                "or TIFF"
            )
        try:
            if header.kind == "JPEG":
                return self._decode_jpeg(data, header, target)
            pixels = self._decode_other(data, header)
        except Refused:
            raise
        except Exception as error:  # On a damaged file, Pillow raises errors of every class.
            raise Refused(_UNREADABLE) from error
        return pixels, (pixels.shape[0], pixels.shape[1])

    def _decode_jpeg(
        self, data: bytes, header: Header, target: Sequence[int] | None
    ) -> tuple[np.ndarray, tuple[int, int]]:
        orientation = self._orientation(data, header) if header.has_exif else None
        upright_size = (header.height, header.width)
        if orientation in _TRANSPOSING_ORIENTATIONS:
            upright_size = (header.width, header.height)
        factor = self._reduction_factor(upright_size, target) if self._settings.reduced else 1
        height, width = header.height // factor, header.width // factor
        pixels = None
        with suppress(ValueError):
            stored_colorspace = simplejpeg.decode_jpeg_header(data)[2]
            if stored_colorspace not in ("CMYK", "YCCK"):
                pixels = simplejpeg.decode_jpeg(
                    data,
                    self._colorspace,
                    min_height=height if factor > 1 else 0,
                    min_width=width if factor > 1 else 0,
                    buffer=self._reused_buffer(height * width * len(self._colorspace)),
                    # Otherwise a damaged file could leave an earlier image's pixels in the buffer.
                    strict=True,
                )
        if pixels is None or pixels.shape[:2] != (height, width):
            # OpenCV decodes the files that simplejpeg has skipped, refused or sized differently.
            pixels = _decode_with_opencv(data, _OPENCV_FLAG_BY_REDUCTION[factor])
        return _turn_upright(pixels, orientation), upright_size

    def _reduction_factor(self, source: tuple[int, int], target: Sequence[int] | None) -> int:
        """Return how many times smaller a JPEG can be decoded, and still not need enlarging.

        The factor must divide both sides, so that the smaller image shows exactly the same area.
        """
        resized = resized_size(self._settings.resize, source, target)
        for factor in (8, 4, 2):
            sides = zip(source, resized, strict=True)
            if all(side % factor == 0 and side >= needed * factor for side, needed in sides):
                return factor
        return 1

    def _reused_buffer(self, size: int) -> np.ndarray:
        """Return a buffer of at least `size` bytes. Reusing one avoids slow page faults."""
        if size > _MAX_REUSED_BUFFER_BYTES:
            return np.empty(size, np.uint8)
        if size > len(self._buffer):
            self._buffer = np.empty(size, np.uint8)
        return self._buffer

    def _decode_other(self, data: bytes, header: Header) -> np.ndarray:
        if header.kind == "TIFF":
            # A TIFF's orientation is part of its layout, so every reader applies it.
            return self._to_rgb(pillow.read_tiff(data), header)
        if header.kind == "BMP":
            if header.has_alpha:
                return self._to_rgb(bmp.read_rgba(memoryview(data)), header)
            return _decode_with_opencv(data, cv2.IMREAD_COLOR)
        if header.kind == "PNG":
            pixels = self._decode_png(data, header)
            may_have_exif = b"eXIf" in data
        else:
            with Image.open(io.BytesIO(data), formats=["WEBP"]) as image:
                pixels = self._to_rgb(pillow.read_samples(image), header)
            may_have_exif = header.has_exif
        if may_have_exif:
            return _turn_upright(pixels, self._orientation(data, header))
        return pixels

    def _decode_png(self, data: bytes, header: Header) -> np.ndarray:
        alpha = self._limits.alpha
        needs_alpha = header.has_alpha and flatten.uses_alpha(alpha)
        if not needs_alpha:
            rgb = _decode_with_opencv(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
            # By default, an image of one colour is decoded again: its content may be in the alpha.
            if not header.has_alpha or alpha == "drop" or flatten.colours_vary(rgb):
                return self._to_rgb(rgb, header)
        samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if samples is not None and samples.shape[2:] == (4,):
            return self._to_rgb(cv2.cvtColor(samples, cv2.COLOR_BGRA2RGBA), header)
        # OpenCV ignores the transparent shade that a grey PNG can name.
        return self._to_rgb(Png(memoryview(data)).read_samples(), header)

    def _to_rgb(self, samples: np.ndarray, header: Header) -> np.ndarray:
        limits = self._limits
        if limits.deep and samples.dtype != np.uint16:
            raise Refused("it is a 16-bit TIFF that is neither grey nor RGB; save it as a PNG")
        return flatten.to_rgb(samples, limits.alpha, limits.bits_for(header), limits.deep)

    def _orientation(self, data: bytes, header: Header) -> object:
        """Return the file's EXIF orientation, or None if it has none or the spec ignores it."""
        if not self._settings.exif_orientation:
            return None
        with Image.open(io.BytesIO(data), formats=[header.kind.upper()]) as image:
            if header.kind == "PNG" and "exif" not in image.info:
                # A PNG's EXIF block may follow its pixels.
                image.load()
            return pillow.read_orientation(image)


def _decode_with_opencv(data: bytes, flags: int) -> np.ndarray:
    bgr = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if bgr is None:
        raise Refused(_UNREADABLE)
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=bgr)


def _turn_upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """Undo an EXIF orientation with OpenCV, which is several times faster at it than numpy."""
    if orientation in _TRANSPOSING_ORIENTATIONS:
        pixels = cv2.transpose(pixels)
    if orientation in _FLIP_CODES:
        pixels = cv2.flip(pixels, _FLIP_CODES[orientation])
    return pixels


def to_gray(stack: np.ndarray, formula: str) -> np.ndarray:
    """Return RGB frames [depth, height, width, 3] in grey, by OpenCV's or Pillow's formula."""
    rows = stack.reshape(-1, *stack.shape[2:])
    if formula == "pillow" and stack.dtype == np.uint8:
        gray = np.asarray(Image.fromarray(rows).convert("L"))
    else:
        gray = cv2.cvtColor(rows, cv2.COLOR_RGB2GRAY)
    return gray.reshape(*stack.shape[:3], 1)
