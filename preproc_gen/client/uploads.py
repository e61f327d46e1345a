"""A file or pixels, in any form, as one sample of the `image` input."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Protocol

import numpy as np

from preproc_gen.client.arrays import NPY_MAGIC, Form, deep_png, is_pillow, is_tensor
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import InputError, warn
from preproc_gen.protocol.tensors import INPUT_KINDS
from preproc_gen.runtime.headers import ODD_SAMPLES, Header, UploadLimits
from preproc_gen.runtime.refusals import Refused, Unsupported

if TYPE_CHECKING:
    from PIL.Image import Image


class _Pixels(Protocol):
    """A Pillow image or a torch tensor, neither of which is imported for this."""

    def split(self, *arguments: Any) -> Any: ...


ImageInput = str | os.PathLike | bytes | bytearray | memoryview | np.ndarray | BinaryIO | _Pixels
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")

# Photo formats only: some of Pillow's other readers run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM")
_ORIENTATION, _TIFF_BITS, _TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 0x0112, 258, 262, 0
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
    form: Form = field(default_factory=Form)
    # Whether numpy arrays are OpenCV's.
    bgr: bool = False

    @classmethod
    def of(cls, contract: Contract, bgr: bool = False) -> "Uploader":
        if bgr and contract.channels != 3:
            raise InputError(f"bgr=True: '{contract.name}' takes {contract.channels} channels.")
        form = Form(INPUT_KINDS[contract.input].axes, contract.channels, contract.input_dtype)
        return cls(contract.limits, contract.input != "encoded", form, bgr)

    @property
    def takes_arrays(self) -> bool:
        """Whether no image file will do, but only an array or its .npy file."""
        return self.raw and not self.form.is_photo

    def snapshot(self, image: Any) -> ImageInput:
        """The image as it is now, whatever becomes of its buffer or its file."""
        if is_tensor(image):
            return image.detach().clone()
        if is_pillow(image):
            with _blaming_the_file():
                self.limits.check_area(*image.size)
                _refuse_odd_samples(image, self.form)
                # A copy has no TIFF tags, so they are applied first.
                is_deep = self.form.is_photo and image.format == "TIFF" and image.mode[0] == "I"
                return _in_8_bits(image) if is_deep else image.copy()
        return image.copy() if isinstance(image, np.ndarray) else self.read(image)

    def pixels(self, image: Any) -> np.ndarray | None:
        """With the channels last, or one channel for grey. None for an image file."""
        if isinstance(image, np.ndarray) and (image.ndim != 1 or not self.form.is_photo):
            values = self.form.checked(image)
            return values[..., ::-1] if self.bgr else values
        if is_tensor(image):
            grey = image.ndim == 3 and len(image) == 1 and self.form.is_photo
            return self.form.checked(self.form.from_tensor(image[0] if grey else image))
        if is_pillow(image):
            with _blaming_the_file():
                return self.form.checked(self._upright(image))
        if self.takes_arrays:
            return self.form.checked(self.form.from_npy(self.read(image, any_length=True)))
        return None

    def prepare(self, image: ImageInput, source: str = "an image") -> Upload:
        if (pixels := self.pixels(image)) is not None:
            return self._from_pixels(pixels)
        data = self.read(image)
        if data.startswith(NPY_MAGIC):
            return self._from_pixels(self.form.checked(self.form.from_npy(data)))
        if (count := _frames_in(data)) > 1:
            warn(
                f"{source} has {count} pages or frames, and only the first is read. Save each as "
                "a file of its own."
            )
        try:
            header = self.limits.screen(data)
        except Unsupported as problem:
            if self.limits.deep:
                raise
            return self._from_pixels(self.decode(data, str(problem)))
        # TIFF has more variants than the server's decoder gets right.
        is_tiff = header.kind == "TIFF" and not self.limits.deep
        if self.raw or is_tiff or _hides_exif_from_earlier_servers(data, header):
            return self._from_pixels(self.decode(data))
        return Upload(np.frombuffer(data, np.uint8), header.width, header.height)

    def converted(self, upload: Upload) -> Upload:
        """A prepared file again, decoded here and sent as a PNG."""
        as_it_is = self.raw or self.limits.deep
        return upload if as_it_is else self._from_pixels(self.decode(upload.sample.tobytes()))

    def read(self, image: Any, any_length: bool = False) -> bytes:
        if isinstance(image, bytes | bytearray | memoryview | np.ndarray):
            return bytes(image)
        try:
            if isinstance(image, str | os.PathLike):
                path = Path(image)
                if path.is_file() and not any_length:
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
            f"it is a {type(image).__name__}; pass a path, bytes, a file, a Pillow image, a "
            f"tensor or an array, as {self.form}"
        )

    def decode(self, data: bytes, unknown: str = "it is corrupt") -> np.ndarray:
        """RGB pixels, with alpha dropped as training code drops it."""
        from PIL import Image

        with _blaming_the_file(unknown):
            if data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS:
                return self._heic(data)
            with Image.open(io.BytesIO(data), formats=_FORMATS) as file:
                return replace(self, form=Form())._upright(file)

    def _heic(self, data: bytes) -> np.ndarray:
        try:
            import pillow_heif
        except ImportError as error:
            raise Refused(
                "it is a HEIC photo; run `pip install pillow-heif`, or convert it"
            ) from error
        # libheif turns it upright, by the container's own record.
        photo = pillow_heif.open_heif(io.BytesIO(data))
        self.limits.check_area(*photo.size)
        return np.asarray(photo.to_pillow().convert("RGB"))

    def _upright(self, file: "Image") -> np.ndarray:
        from PIL import Image

        self.limits.check_area(*file.size)
        _refuse_odd_samples(file, self.form)
        as_rgb = (self.form.channels, self.form.dtype) == (3, "uint8")
        image = _in_8_bits(file) if as_rgb else file
        # ImageOps.exif_transpose would write the other tags back, and fail on a faulty one.
        # An orientation that only XMP gives is ignored, as the server ignores it.
        exif: Any = file.getexif() if "exif" in file.info else {}
        turn = _UPRIGHT.get(exif.get(_ORIENTATION, 1))
        if turn and self.limits.upright:
            image = image.transpose(Image.Transpose[turn])
        return np.asarray(image)

    def _from_pixels(self, values: np.ndarray) -> Upload:
        *_, depth, height, width, channels = (1, 1, *values.shape)
        self.limits.check_area(width, height, depth)
        if self.raw:
            whole = np.broadcast_to(values, (*values.shape[:-1], self.form.channels))
            return Upload(np.ascontiguousarray(whole), width, height)
        if self.limits.deep:
            data = deep_png(values)
            self.limits.check_length(len(data))
            return Upload(np.frombuffer(data, np.uint8), width, height)
        from PIL import Image

        rgb = values[..., 0] if channels == 1 else values
        png = io.BytesIO()
        # Compressing takes longer than sending, so do it only to stay within the limit.
        level = int(rgb.size > self.limits.max_bytes // 4)
        Image.fromarray(rgb).save(png, "PNG", compress_level=level)
        self.limits.check_length(png.tell())
        return Upload(np.frombuffer(png.getbuffer(), np.uint8), width, height)


def _frames_in(data: bytes) -> int:
    """A JPEG's further pictures are previews and depth maps, and do not count."""
    is_still_png = data.startswith(b"\x89PNG") and b"acTL" not in data[:4096].partition(b"IDAT")[0]
    if is_still_png or data.startswith((b"\xff\xd8", b"BM")):
        return 1
    from PIL import Image

    # What is wrong with a file is said when it is decoded.
    with suppress(Exception), Image.open(io.BytesIO(data), formats=_FORMATS) as file:
        return getattr(file, "n_frames", 1)
    return 1


def _hides_exif_from_earlier_servers(data: bytes, header: Header) -> bool:
    """A repository with no guard mends only XMP, and only in a file's first 8 KB."""
    return any(at >= 8192 or data[at + 4 : at + 6] != b"ht" for at in header.hiding_exif)


@contextmanager
def _blaming_the_file(unknown: str = "it is corrupt") -> Iterator[None]:
    from PIL import Image, UnidentifiedImageError

    try:
        yield
    except Refused:
        raise
    except UnidentifiedImageError as error:
        raise Refused(unknown) from error
    except Image.DecompressionBombError as error:
        raise Refused(f"it is over the limit in megapixels: {error}") from error
    except Exception as error:  # On a faulty file, Pillow raises errors of every class.
        raise Refused(f"it is truncated or corrupt: {error}") from error


def _refuse_odd_samples(file: "Image", form: Form) -> None:
    """Only a file tells how many of mode I's 32 bits are in use."""
    open_range = file.mode == "F" or (file.mode == "I" and file.format not in ("PNG", "PPM"))
    if file.mode == "P" and form.channels != 3:
        raise Refused(f"it has a palette; convert it to {form}")
    if open_range and form.dtype == "uint8":
        raise Refused(ODD_SAMPLES)


def _in_8_bits(file: "Image") -> "Image":
    from PIL import Image

    if file.mode.startswith("I"):
        tags = getattr(file, "tag_v2", {})
        # Pillow would clip them to 255 rather than scale them.
        grey = (np.asarray(file) >> (np.max(tags.get(_TIFF_BITS, 16)) - 8)).astype(np.uint8)
        file = Image.fromarray(~grey if tags.get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO else grey)
    # By way of RGBA, a palette with transparency converts without a warning.
    return (file.convert("RGBA") if file.mode == "P" else file).convert("RGB")


def stack(samples: list[np.ndarray]) -> np.ndarray:
    """One tensor. Decoders ignore the zeros that bring files to one length."""
    if len(samples) == 1:
        return samples[0][None]
    batch = np.zeros(
        (len(samples), max(map(len, samples)), *samples[0].shape[1:]), samples[0].dtype
    )
    for row, sample in zip(batch, samples, strict=True):
        row[: len(sample)] = sample
    return batch
