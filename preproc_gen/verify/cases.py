"""The built-in images: sizes at which preprocessing usually goes wrong."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from preproc_gen.headers import Refused
from preproc_gen.scene import scene
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

_JPEG_SIZE = (600, 803)
_CAMERA_SIZE = (3024, 4032)
_ORDINARY_IN_A_RUN, _LARGE_IN_A_RUN = 32, 6


@dataclass(frozen=True)
class Case:
    name: str
    file: bytes | Path
    # Per-request values, where they differ from the spec's.
    fill: tuple[int, int, int] | None = None
    size: tuple[int, int] | None = None

    def spec(self, base: Spec) -> Spec:
        height, width = self.size or (base.resize.height, base.resize.width)
        sized = base.changed("resize", height=height, width=width)
        return sized.changed("pad", fill=self.fill or base.pad.fill)


def _noise(height: int, width: int) -> bytes:
    """Noise shows the smallest shift or change of filter."""
    pixels = np.random.default_rng([height, width]).integers(0, 256, (height, width, 3), np.uint8)
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG", compress_level=0)
    return png.getvalue()


def _jpeg(orientation: int) -> bytes:
    exif, jpeg = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(scene(*_JPEG_SIZE)).save(jpeg, "JPEG", quality=90, exif=exif)
    return jpeg.getvalue()


def _is_allowed(spec: Spec, size: tuple[int, int]) -> bool:
    limits, (height, width) = upload_limits(spec), size
    try:
        limits.check_area(width, height)
        limits.check_output(width, height)
        # A PNG of noise, with its header.
        limits.check_length(height * (3 * width + 1) * 101 // 100 + 100)
    except Refused:
        return False
    return True


def long_run(spec: Spec) -> list[bytes]:
    """Files of nearly one size, each with its own content, for one live pipeline in turn.

    A buffer that is reused wrongly shows when an image is a little larger than the one before.
    """
    chance, files = np.random.default_rng(0), []
    large = (1080, 1920) if spec.resize.mode == "none" else _CAMERA_SIZE
    for (height, width), count in (((400, 600), _ORDINARY_IN_A_RUN), (large, _LARGE_IN_A_RUN)):
        while height > 16 and not _is_allowed(spec, (height * 9 // 8, width * 9 // 8)):
            height, width = height // 2, width // 2
        for index in range(count):
            # Mostly growing, in both the file and its share of the canvas.
            growth = 1 + (index % 8 + chance.uniform(0, 1.2)) / 80
            size = (round(height * growth), round(width * growth**0.3))
            if _is_allowed(spec, size):
                patches = chance.integers(0, 256, (24, 32, 3), np.uint8)
                kind = ".png" if index % 4 == 3 and count == _ORDINARY_IN_A_RUN else ".jpg"
                files.append(cv2.imencode(kind, cv2.resize(patches, size[::-1]))[1].tobytes())
    return files


def built_in_cases(spec: Spec) -> Iterator[Case]:
    height, width = min(spec.resize.height, 2048), min(spec.resize.width, 2048)
    # Covering the target with a sliver would make the reference itself enormous.
    thin = (
        (12, 400) if spec.resize.mode == "not_smaller" and not spec.resize.max_size else (2, 3000)
    )
    sizes = {
        "odd padding": (2 * height // 3 | 1, width),
        "odd padding, tall": (height, 2 * width // 3 | 1),
        "tie, down to even": (height * 9 // 32 * 4 + 1, 2 * width),
        "tie, up to even": (2 * height, width * 9 // 32 * 4 + 3),
        "fractional size": (768, 1366),
        "one pixel": (1, 1),
        "very wide": thin,
        "very tall": thin[::-1],
        "upscaling": (37, 50),
        "full HD": (1080, 1920),
        "4K": (2160, 3840),
    }
    for name, size in sizes.items():
        if _is_allowed(spec, size):
            yield Case(name, _noise(*size))
    if _is_allowed(spec, _JPEG_SIZE):
        yield Case("JPEG", _jpeg(1))
        yield Case("JPEG, EXIF rotated", _jpeg(6))
    if not _is_allowed(spec, (37, 50)):
        return
    if "fill" in spec.per_request:
        yield Case("requested fill", _noise(37, 50), fill=(3, 140, 251))
    if "size" in spec.per_request:
        yield Case("requested size", _noise(37, 50), size=(height // 2 + 1, width // 3 + 1))
