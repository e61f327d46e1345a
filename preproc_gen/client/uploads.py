"""A path, bytes, an open file or an array as one sample of the `image` input."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from preproc_gen.headers import ODD_SAMPLES, Refused, Unsupported, UploadLimits

if TYPE_CHECKING:
    from PIL.Image import Image

ImageInput = str | os.PathLike | bytes | bytearray | memoryview | np.ndarray | BinaryIO

# Photo formats only: some of Pillow's other readers run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM")
_ORIENTATION, _TIFF_BITS = 0x0112, 258
# The member of Pillow's Transpose that undoes each EXIF orientation.
_UPRIGHT = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class Upload(NamedTuple):
    sample: np.ndarray
    width: int
    height: int


def describe(image: object, index: int) -> str:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else f"image {index}"


def is_file_object(image: object) -> bool:
    return isinstance(image, io.IOBase) or (hasattr(image, "read") and hasattr(image, "seek"))


@dataclass(frozen=True)
class Uploader:
    """Its methods raise Refused, with the cause."""

    limits: UploadLimits
    raw: bool = False

    def snapshot(self, image: ImageInput) -> bytes | np.ndarray:
        """The image as it is now, whatever becomes of its buffer or its file."""
        return image.copy() if isinstance(image, np.ndarray) else self.read(image)

    def prepare(self, image: ImageInput) -> Upload:
        if isinstance(image, np.ndarray) and image.ndim != 1:
            return self._from_pixels(image)
        data = self.read(image)
        try:
            header = self.limits.screen(data)
        except Unsupported as problem:
            return self._from_pixels(self.decode(data, str(problem)))
        # TIFF has more variants than the server's decoder gets right.
        if self.raw or header.kind == "TIFF":
            return self._from_pixels(self.decode(data))
        return Upload(np.frombuffer(data, np.uint8), header.width, header.height)

    def converted(self, upload: Upload) -> Upload:
        """A prepared file again, decoded here and sent as a PNG."""
        return upload if self.raw else self._from_pixels(self.decode(upload.sample.tobytes()))

    def read(self, image: ImageInput) -> bytes:
        if isinstance(image, bytes | bytearray | memoryview | np.ndarray):
            return bytes(image)
        try:
            if isinstance(image, str | os.PathLike):
                path = Path(image)
                if path.is_file():
                    self.limits.check_length(path.stat().st_size)
                return path.read_bytes()
            if is_file_object(image) and not isinstance(image, io.TextIOBase):
                # A buffer that was just written to stands at its end.
                return image.getvalue() if isinstance(image, io.BytesIO) else image.read()
        except (OSError, ValueError) as error:
            raise Refused(
                f"it cannot be read: {getattr(error, 'strerror', '') or error}"
            ) from error
        raise Refused(
            f"it is a {type(image).__name__}; pass a path, bytes, a file or an RGB uint8 array"
        )

    def decode(self, data: bytes, unknown: str = "it is corrupt") -> np.ndarray:
        """RGB pixels, with alpha dropped as training code drops it."""
        from PIL import Image, UnidentifiedImageError

        try:
            with Image.open(io.BytesIO(data), formats=_FORMATS) as file:
                self.limits.check_area(*file.size)
                image = _in_8_bits(file)
                # ImageOps.exif_transpose would write the other tags back, and fail on a faulty one.
                # An orientation that only XMP gives is ignored, as the server ignores it.
                exif: Any = file.getexif() if "exif" in file.info else {}
                turn = _UPRIGHT.get(exif.get(_ORIENTATION, 1))
                if turn and self.limits.upright:
                    image = image.transpose(Image.Transpose[turn])
                return np.asarray(image)
        except Refused:
            raise
        except UnidentifiedImageError as error:
            raise Refused(unknown) from error
        except Image.DecompressionBombError as error:
            raise Refused(f"it is over the limit in megapixels: {error}") from error
        except Exception as error:  # On a faulty file, Pillow raises errors of every class.
            raise Refused(f"it is truncated or corrupt: {error}") from error

    def _from_pixels(self, rgb: np.ndarray) -> Upload:
        if rgb.dtype != np.uint8 or rgb.shape[2:] not in ((), (3,)) or rgb.ndim < 2:
            raise Refused(
                f"it is a {rgb.dtype} array of shape {rgb.shape}; pass RGB uint8 of shape (H, W, 3)"
            )
        height, width = rgb.shape[:2]
        self.limits.check_area(width, height)
        if self.raw:
            pixels = np.ascontiguousarray(rgb if rgb.ndim == 3 else np.dstack([rgb] * 3))
            return Upload(pixels, width, height)
        from PIL import Image

        png = io.BytesIO()
        # Compressing takes longer than sending, so do it only to stay within the limit.
        level = int(rgb.size > self.limits.max_bytes // 4)
        Image.fromarray(rgb).save(png, "PNG", compress_level=level)
        self.limits.check_length(png.tell())
        return Upload(np.frombuffer(png.getbuffer(), np.uint8), width, height)


def _in_8_bits(file: "Image") -> "Image":
    from PIL import Image

    if file.mode == "F":
        raise Refused(ODD_SAMPLES)
    if file.mode.startswith("I"):
        bits = np.max(getattr(file, "tag_v2", {}).get(_TIFF_BITS, 16))
        # Pillow would clip them to 255 rather than scale them.
        file = Image.fromarray((np.asarray(file) >> (bits - 8)).astype(np.uint8))
    # By way of RGBA, a palette with transparency converts without a warning.
    return (file.convert("RGBA") if file.mode == "P" else file).convert("RGB")


def stack(samples: list[np.ndarray]) -> np.ndarray:
    """One tensor. Decoders ignore the zeros that bring files to one length."""
    if len(samples) == 1:
        return samples[0][None]
    batch = np.zeros((len(samples), max(map(len, samples)), *samples[0].shape[1:]), np.uint8)
    for row, sample in zip(batch, samples, strict=True):
        row[: len(sample)] = sample
    return batch
