"""This module turns a file or pixels, in any form, into one sample of the `image` input."""

import io
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np

from preproc_gen.client import decoding
from preproc_gen.client.arrays import NPY_MAGIC, Form, is_pillow, is_tensor
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import InputError, warn
from preproc_gen.protocol.tensors import INPUT_KINDS
from preproc_gen.runtime.formats import png
from preproc_gen.runtime.headers import Header, UploadLimits
from preproc_gen.runtime.refusals import Refused, Unsupported


class _Pixels(Protocol):
    """Stands for a Pillow image or a PyTorch tensor in type hints, without importing either.

    `split` is never called. It is only a method that both classes happen to have.
    """

    def split(self, *arguments: Any) -> Any: ...


ImageInput = str | os.PathLike | bytes | bytearray | memoryview | np.ndarray | BinaryIO | _Pixels


class Upload(NamedTuple):
    """Holds one image as it is sent: a file's bytes, or raw pixels."""

    sample: np.ndarray
    width: int
    height: int


def describe(image: object, index: int) -> str:
    """Return an image's name for messages: its path, or its position in the call."""
    return os.fspath(image) if isinstance(image, str | os.PathLike) else f"image {index}"


def is_file_object(image: object) -> bool:
    """Return whether this is an open file, or behaves like one."""
    return isinstance(image, io.IOBase) or (hasattr(image, "read") and hasattr(image, "seek"))


def stack(samples: list[np.ndarray]) -> np.ndarray:
    """Return the samples as one batch. Decoders ignore the zeros that pad a shorter file."""
    if len(samples) == 1:
        return samples[0][None]
    shape = (len(samples), max(map(len, samples)), *samples[0].shape[1:])
    batch = np.zeros(shape, samples[0].dtype)
    for row, sample in zip(batch, samples, strict=True):
        row[: len(sample)] = sample
    return batch


@dataclass(frozen=True)
class Uploader:
    """Prepares images for one pipeline. Its methods raise Refused, with the reason."""

    limits: UploadLimits
    # Whether the pipeline takes arrays in place of files.
    raw: bool = False
    form: Form = field(default_factory=Form)
    # Whether numpy arrays are in OpenCV's channel order.
    bgr: bool = False

    @classmethod
    def of(cls, contract: Contract, bgr: bool = False) -> "Uploader":
        """Return the uploader for a served pipeline."""
        if bgr and contract.channels != 3:
            raise InputError(
                f"bgr=True needs 3 channels, but '{contract.name}' takes {contract.channels} "
                "channels. Leave it out."
            )
        form = Form(INPUT_KINDS[contract.input].axes, contract.channels, contract.input_dtype)
        return cls(contract.limits, raw=contract.input != "encoded", form=form, bgr=bgr)

    @property
    def takes_arrays(self) -> bool:
        """Return whether the pipeline takes only arrays and .npy files, and no image files."""
        return self.raw and not self.form.is_photo

    def snapshot(self, image: Any) -> ImageInput:
        """Return a copy of the image that later changes to its buffer or file do not affect."""
        if is_tensor(image):
            return image.detach().clone()
        if is_pillow(image):
            return decoding.copy_pillow(self.limits, image, self.form)
        if isinstance(image, np.ndarray):
            return image.copy()
        return self.read(image, any_length=self.takes_arrays)

    def pixels(self, image: Any) -> np.ndarray | None:
        """Return the image as an array with the channels last, or None for an image file."""
        if isinstance(image, np.ndarray):
            holds_file_bytes = image.ndim == 1 and self.form.is_photo
            if holds_file_bytes:
                return None
            values = self.form.checked(image)
            return values[..., ::-1] if self.bgr else values
        if is_tensor(image):
            is_grey = image.ndim == 3 and len(image) == 1 and self.form.is_photo
            return self.form.checked(self.form.from_tensor(image[0] if is_grey else image))
        if is_pillow(image):
            return self.form.checked(decoding.decode_pillow(self.limits, image, self.form))
        if self.takes_arrays:
            return self.form.checked(self.form.from_npy(self.read(image, any_length=True)))
        return None

    def prepare(self, image: ImageInput, source: str = "an image") -> Upload:
        """Return what to send for an image. A file that the server reads well is unchanged."""
        pixels = self.pixels(image)
        if pixels is not None:
            return self._upload_from_pixels(pixels)
        data = self.read(image)
        if data.startswith(NPY_MAGIC):
            return self._upload_from_pixels(self.form.checked(self.form.from_npy(data)))
        frames = decoding.count_frames(data)
        if frames > 1:
            warn(
                f"{source} has {frames} pages or frames, and only the first is read. Save each as "
                "a file of its own."
            )
        try:
            header = self.limits.screen(data)
        except Unsupported as problem:
            # The client decodes only to 8 bits, which is too few for a 16-bit pipeline.
            if self.limits.deep:
                raise
            return self._upload_from_pixels(self.decode(data, str(problem)))
        if self.raw or self._is_better_decoded_here(header):
            return self._upload_from_pixels(self.decode(data))
        return Upload(np.frombuffer(data, np.uint8), header.width, header.height)

    def converted(self, upload: Upload) -> Upload:
        """Decode a file that the server refused, and return it as a plain PNG.

        Raw pixels and the files of a 16-bit pipeline are returned unchanged.
        """
        if self.raw or self.limits.deep:
            return upload
        return self._upload_from_pixels(self.decode(upload.sample.tobytes()))

    def read(self, image: Any, any_length: bool = False) -> bytes:
        """Return the bytes of a path, an open file or a buffer.

        A path to a file that is over the pipeline's size limit is refused, unless `any_length`.
        """
        if isinstance(image, bytes | bytearray | memoryview | np.ndarray):
            return bytes(image)
        try:
            if isinstance(image, str | os.PathLike):
                path = Path(image)
                if path.is_file() and not any_length:
                    self.limits.check_length(path.stat().st_size)
                return path.read_bytes()
            if is_file_object(image) and not isinstance(image, io.TextIOBase):
                # After a write, a buffer's position is at its end, and read() would return nothing.
                return image.getvalue() if isinstance(image, io.BytesIO) else image.read()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "") or error
            raise Refused(f"it cannot be read: {reason}") from error
        raise Refused(
            f"it is a {type(image).__name__}; pass a path, bytes, a file, a Pillow image, a "
            f"tensor or an array, as {self.form}"
        )

    def decode(self, data: bytes, unknown_format: str = "it is corrupt") -> np.ndarray:
        """Return a file's upright 8-bit RGB pixels.

        If no reader knows the file's format, it is refused with `unknown_format` as the reason.
        """
        # An 8-bit pipeline refuses a 16-bit file that would turn out nearly black. A 16-bit
        # pipeline never receives these 8-bit pixels, so it has no reason to.
        limits = replace(self.limits, bits=16) if self.limits.deep else self.limits
        return decoding.decode_file(limits, data, unknown_format)

    def _is_better_decoded_here(self, header: Header) -> bool:
        """Return whether the server might refuse this valid file, misread it or be slow on it."""
        if self.limits.deep:
            return False
        is_transparent_webp = header.kind == "WebP" and header.has_alpha
        # Every TIFF is decoded here, because a repository from an earlier release misreads some
        # TIFFs that pass its header check.
        return (
            header.kind == "TIFF" or is_transparent_webp or self.limits.is_misread_by_dali(header)
        )

    def _upload_from_pixels(self, values: np.ndarray) -> Upload:
        """Return pixels as the pipeline takes them: as an array, or as a PNG."""
        # The leading ones stand in for the axes that an image or a signal does not have.
        depth, height, width = (1, 1, *values.shape[:-1])[-3:]
        self.limits.check_area(width, height, depth)
        if self.raw:
            all_channels = np.broadcast_to(values, (*values.shape[:-1], self.form.channels))
            return Upload(np.ascontiguousarray(all_channels), width, height)
        # Compressing takes longer than sending, so it is done only for an image that is large.
        if values.nbytes <= self.limits.max_bytes // 4:
            data = png.encode(values)
        elif self.limits.deep:
            data = png.encode(values, compression=1)
        else:
            data = decoding.compress_as_png(values)
        self.limits.check_length(len(data))
        return Upload(np.frombuffer(data, np.uint8), width, height)
