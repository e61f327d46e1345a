"""From a screened file to upright RGB pixels."""

import io
import struct
from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from ..headers import Header
from ..refusals import Refused
from .geometry import resized_plane
from .settings import Settings

_UNREADABLE = "it is truncated or corrupt, or of a kind that the decoder cannot read"
_LARGEST_KEPT_BUFFER = 256_000_000
_ORIENTATION, _TIFF_BITS, _TIFF_PHOTOMETRIC, _TIFF_PLANAR = 0x0112, 258, 262, 284
# Whether to transpose, and then cv2.flip's code.
_TURNS = {
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}


class Decoder:
    def __init__(self, settings: Settings, only_rgb: bool = False) -> None:
        self._settings = settings
        self._buffer = np.empty(0, np.uint8)
        if Image.MAX_IMAGE_PIXELS:
            # The spec's own limit is applied to each header.
            Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, settings.limits.max_pixels)
        # The resizer reads four bytes a pixel where they lie, but would copy three.
        stays_in_colour = settings.color != "gray" and not settings.gray
        self._colorspace = (
            "RGBX" if settings.smooths and stays_in_colour and not only_rgb else "RGB"
        )

    def decode(
        self, data: bytes, header: Header, target: Sequence[int] | None
    ) -> tuple[np.ndarray, tuple[int, int]]:
        """The pixels, valid until the next call, and the upright size before any reduction.

        The pixels may have a fourth channel, which means nothing.
        """
        if self._settings.input_dtype != "uint8" and header.kind not in ("PNG", "TIFF"):
            raise Refused(_too_shallow(header))
        try:
            if header.kind == "JPEG":
                return self._jpeg(data, header, target)
            pixels = self._other(data, header)
        except Refused:
            raise
        except Exception as error:  # On a faulty file, Pillow raises errors of every class.
            raise Refused(_UNREADABLE) from error
        return pixels, (pixels.shape[0], pixels.shape[1])

    def _jpeg(
        self, data: bytes, header: Header, target: Sequence[int] | None
    ) -> tuple[np.ndarray, tuple[int, int]]:
        turn = self._turn(data, header) if header.has_exif else None
        stored = (header.height, header.width)
        upright = stored[::-1] if turn and turn[0] else stored
        factor = self._reduction(upright, target) if self._settings.reduced else 1
        height, width = stored[0] // factor, stored[1] // factor
        pixels = None
        # Strictly, so that the decoder has written every byte that is read from the buffer.
        with suppress(ValueError):
            if simplejpeg.decode_jpeg_header(data)[2] not in ("CMYK", "YCCK"):
                pixels = simplejpeg.decode_jpeg(
                    data,
                    self._colorspace,
                    min_height=height if factor > 1 else 0,
                    min_width=width if factor > 1 else 0,
                    buffer=self._room(height * width * len(self._colorspace)),
                    strict=True,
                )
        if pixels is None or pixels.shape[:2] != (height, width):
            flag = getattr(cv2, f"IMREAD_REDUCED_COLOR_{factor}", cv2.IMREAD_COLOR)
            pixels = _by_opencv(data, flag)
        return _turned(pixels, turn), upright

    def _reduction(self, source: tuple[int, int], target: Sequence[int] | None) -> int:
        """Only a factor of both sides, so that the smaller image covers just the same area."""
        needed = resized_plane(self._settings.resize, source, target)
        pairs = list(zip(source, needed, strict=True))
        return max(
            factor
            for factor in (1, 2, 4, 8)
            if factor == 1
            or all(side % factor == 0 and side >= goal * factor for side, goal in pairs)
        )

    def _room(self, size: int) -> np.ndarray:
        if size > _LARGEST_KEPT_BUFFER:
            return np.empty(size, np.uint8)
        if size > len(self._buffer):
            self._buffer = np.empty(size, np.uint8)
        return self._buffer

    def _other(self, data: bytes, header: Header) -> np.ndarray:
        deep = self._settings.input_dtype != "uint8"
        if header.kind in ("PNG", "BMP"):
            pixels = _by_opencv(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH * deep)
            if b"eXIf" in data:
                pixels = _turned(pixels, self._turn(data, header))
        else:
            with Image.open(io.BytesIO(data), formats=[header.kind.upper()]) as file:
                pixels = self._tiff_or_webp(file, data, deep)
        if pixels.dtype != self._settings.input_dtype:
            raise Refused(_too_shallow(header))
        return pixels

    def _tiff_or_webp(self, file: Image.Image, data: bytes, deep: bool) -> np.ndarray:
        """A TIFF is turned upright by whichever library reads it."""
        tags = getattr(file, "tag_v2", {})
        bits = np.max(tags.get(_TIFF_BITS, 8))
        if bits <= 8 or not (deep or file.mode.startswith("I")):
            return np.asarray(file.convert("RGBA"))[..., :3].copy()
        separate = tags.get(_TIFF_PLANAR) == 2 and len(file.getbands()) > 1
        if bits != 16 or separate or tags.get(_TIFF_PHOTOMETRIC) not in (1, 2):
            raise Refused("it is a kind of deep TIFF that the decoder misreads; save it as a PNG")
        return _by_opencv(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH * deep)

    def _turn(self, data: bytes, header: Header) -> tuple[bool, int | None] | None:
        if not self._settings.exif_orientation:
            return None
        exif = Image.Exif()
        with Image.open(io.BytesIO(data), formats=[header.kind]) as file:
            if header.kind == "PNG" and "exif" not in file.info:
                # The block may follow the pixels.
                file.load()
            # A block that cannot be read turns nothing.
            with suppress(SyntaxError, struct.error):
                exif.load(file.info.get("exif", b""))
        return _TURNS.get(exif.get(_ORIENTATION, 1))


def _too_shallow(header: Header) -> str:
    return f"it is a {header.kind} of 8 bits, and this pipeline takes 16; send a 16-bit PNG or TIFF"


def _by_opencv(data: bytes, flags: int) -> np.ndarray:
    bgr = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if bgr is None:
        raise Refused(_UNREADABLE)
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=bgr)


def _turned(pixels: np.ndarray, turn: tuple[bool, int | None] | None) -> np.ndarray:
    transposes, flip = turn or (False, None)
    pixels = cv2.transpose(pixels) if transposes else pixels
    return pixels if flip is None else cv2.flip(pixels, flip)


def to_gray(stack: np.ndarray, formula: str) -> np.ndarray:
    rows = stack.reshape(-1, *stack.shape[2:])
    if formula == "pillow" and stack.dtype == np.uint8:
        gray = np.asarray(Image.fromarray(rows).convert("L"))
    else:
        gray = cv2.cvtColor(rows, cv2.COLOR_RGB2GRAY)
    return gray.reshape(*stack.shape[:3], 1)
