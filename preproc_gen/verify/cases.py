"""The built-in images: sizes at which preprocessing usually goes wrong."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from preproc_gen.drawing.scene import scene
from preproc_gen.spec.model import Spec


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
    Image.fromarray(scene(600, 803)).save(jpeg, "JPEG", quality=90, exif=exif)
    return jpeg.getvalue()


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
    limit = min(spec.limits.pixels, spec.limits.bytes // 4)
    for name, size in sizes.items():
        if size[0] * size[1] <= limit:
            yield Case(name, _noise(*size))
    if limit >= 500_000:
        yield Case("JPEG", _jpeg(1))
        yield Case("JPEG, EXIF rotated", _jpeg(6))
    if "fill" in spec.per_request:
        yield Case("requested fill", _noise(37, 50), fill=(3, 140, 251))
    if "size" in spec.per_request:
        yield Case("requested size", _noise(37, 50), size=(height // 2 + 1, width // 3 + 1))
