"""A path, bytes or an array as one sample of the `image` input."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from model_repo_templates.guard import headers
from model_repo_templates.guard.headers import Refused

ImageInput = str | os.PathLike | bytes | bytearray | memoryview | np.ndarray


def describe(image: object, index: int) -> str:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else f"image {index}"


@dataclass(frozen=True)
class Uploader:
    """Its methods raise Refused, with the cause."""

    raw: bool
    upright: bool
    max_pixels: int
    max_bytes: int

    @classmethod
    def for_spec(cls, spec: Mapping[str, Any]) -> "Uploader":
        pixels, size = (round(spec["limits"][key] * 1e6) for key in ("megapixels", "megabytes"))
        return cls(spec["input"] == "raw", spec["decode"]["exif_orientation"], pixels, size)

    def prepare(self, image: ImageInput) -> np.ndarray:
        if isinstance(image, np.ndarray) and image.ndim != 1:
            return self._from_pixels(image)
        data = self.read(image)
        try:
            kind = headers.screen(data, self.max_pixels, self.max_bytes, self.upright)
        except headers.Unsupported as problem:
            return self._from_pixels(self.decode(data, str(problem)))
        # TIFF has more variants than the server's decoder gets right.
        if self.raw or kind == "TIFF":
            return self._from_pixels(self.decode(data))
        return np.frombuffer(data, np.uint8)

    def converted(self, sample: np.ndarray) -> np.ndarray:
        """A prepared file again, decoded here and sent as a PNG."""
        return sample if self.raw else self._from_pixels(self.decode(sample.tobytes()))

    def read(self, image: ImageInput) -> bytes:
        if isinstance(image, str | os.PathLike):
            path = Path(image)
            try:
                if path.is_file():
                    headers.check_length(path.stat().st_size, self.max_bytes)
                return path.read_bytes()
            except OSError as error:
                raise Refused(f"it cannot be read: {error.strerror}") from error
        if isinstance(image, bytes | bytearray | memoryview | np.ndarray):
            return bytes(image)
        raise Refused(f"it is a {type(image).__name__}; pass a path, bytes or an RGB uint8 array")

    def decode(self, data: bytes, unknown: str = "it is corrupt") -> np.ndarray:
        """RGB pixels, with alpha dropped as training code drops it."""
        from PIL import Image, ImageOps, UnidentifiedImageError

        try:
            with Image.open(io.BytesIO(data), formats=_FORMATS) as file:
                headers.check_area(*file.size, self.max_pixels)
                image = ImageOps.exif_transpose(file) if self.upright else file
                if image.mode.startswith("I"):
                    # Pillow would clip 16 bits to 255 rather than scale them.
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                # By way of RGBA, a palette with transparency converts without a warning.
                return np.asarray(
                    (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
                )
        except UnidentifiedImageError as error:
            raise Refused(unknown) from error
        except Image.DecompressionBombError as error:
            raise Refused(f"it is over the limit in megapixels: {error}") from error
        except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
            raise Refused(f"it is truncated or corrupt: {error}") from error

    def _from_pixels(self, rgb: np.ndarray) -> np.ndarray:
        if rgb.dtype != np.uint8 or rgb.shape[2:] not in ((), (3,)) or rgb.ndim < 2:
            raise Refused(
                f"it is a {rgb.dtype} array of shape {rgb.shape}; pass RGB uint8 of shape (H, W, 3)"
            )
        headers.check_area(rgb.shape[1], rgb.shape[0], self.max_pixels)
        if self.raw:
            return np.ascontiguousarray(rgb if rgb.ndim == 3 else np.dstack([rgb] * 3))
        from PIL import Image

        png = io.BytesIO()
        # Compressing takes longer than sending, so do it only to stay within the limit.
        Image.fromarray(rgb).save(png, "PNG", compress_level=int(rgb.size > self.max_bytes // 2))
        headers.check_length(png.tell(), self.max_bytes)
        return np.frombuffer(png.getbuffer(), np.uint8)


# Photo formats only: some of Pillow's other readers run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM")


def stack(samples: list[np.ndarray]) -> np.ndarray:
    """One tensor. Decoders ignore the zeros that bring files to one length."""
    if len(samples) == 1:
        return samples[0][None]
    batch = np.zeros((len(samples), max(map(len, samples)), *samples[0].shape[1:]), np.uint8)
    for row, sample in zip(batch, samples, strict=True):
        row[: len(sample)] = sample
    return batch
