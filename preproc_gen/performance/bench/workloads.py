"""This module prepares the JPEG files that every contender gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from preproc_gen.client.uploads import Uploader
from preproc_gen.protocol.errors import ImageError, warn
from preproc_gen.reference.decode import decode
from preproc_gen.reference.pixels import preprocess, to_levels
from preproc_gen.reference.scene import scene
from preproc_gen.runtime.refusals import Refused
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

SIZES = ((640, 427), (1280, 720), (1920, 1080), (4032, 3024))
_MAX_FILES = 64


@dataclass(frozen=True)
class Workload:
    """Holds the files of one row of a report, and that row's name."""

    name: str
    files: list[bytes]

    def error_meter(self, spec: Spec) -> Callable[[np.ndarray], float | None]:
        """Return a function that gives the worst error of a tensor made from the first file.

        The error is in grey levels. It is None if the tensor's shape is not the reference's.
        """
        expected = preprocess(spec, decode(self.files[0], spec.decode.exif_orientation).rgb).pixels
        expected_levels = to_levels(expected, spec.tensor)

        def error(pixels: np.ndarray) -> float | None:
            if pixels.shape != expected.shape:
                return None
            return round(np.abs(to_levels(pixels, spec.tensor) - expected_levels).max())

        return error


def _read(path: Path) -> bytes:
    """Return an image file's bytes as the SDK would send them, or raise ImageError."""
    uploader = Uploader(upload_limits(Spec()))
    try:
        data = uploader.prepare(path).sample.tobytes()
        uploader.decode(data)
    except Refused as reason:
        raise ImageError(0, str(path), str(reason)) from reason
    return data


def workloads(images: Sequence[Path], photo: Path | None) -> list[Workload]:
    """Return the user's images, or else `photo` or a synthetic scene at each standard size."""
    if len(images) > _MAX_FILES:
        warn(f"Only the first {_MAX_FILES} of the {len(images)} images are measured.")
    if images:
        return [Workload("your images", [_read(path) for path in images[:_MAX_FILES]])]
    source = decode(_read(photo)).rgb if photo else None
    standard = []
    for width, height in SIZES:
        if source is None:
            rgb = scene(height, width)
        else:
            interpolation = cv2.INTER_AREA if width < source.shape[1] else cv2.INTER_CUBIC
            rgb = cv2.resize(source, (width, height), interpolation=interpolation)
        jpeg = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
        standard.append(Workload(f"{width}x{height}", [jpeg.tobytes()]))
    return standard
