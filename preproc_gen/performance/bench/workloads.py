"""The JPEGs that every contender gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from preproc_gen.client.uploads import Uploader
from preproc_gen.protocol.errors import ImageError
from preproc_gen.reference.decode import decode
from preproc_gen.reference.pixels import preprocess, to_levels
from preproc_gen.reference.scene import scene
from preproc_gen.runtime.refusals import Refused
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

SIZES = ((640, 427), (1280, 720), (1920, 1080), (4032, 3024))
_MOST_FILES = 64


@dataclass(frozen=True)
class Workload:
    name: str
    files: list[bytes]

    def error_meter(self, spec: Spec) -> Callable[[np.ndarray], float | None]:
        """Tells how far an output for the first file is from the reference, in grey levels."""
        expected = preprocess(spec, decode(self.files[0], spec.decode.exif_orientation).rgb).pixels
        levels = to_levels(expected, spec.tensor)

        def error(pixels: np.ndarray) -> float | None:
            if pixels.shape != expected.shape:
                return None
            return round(np.abs(to_levels(pixels, spec.tensor) - levels).max())

        return error


def _read(path: Path) -> bytes:
    postprocessor = Uploader(upload_limits(Spec()))
    try:
        data = postprocessor.prepare(path).sample.tobytes()
        postprocessor.decode(data)
    except Refused as reason:
        raise ImageError(0, str(path), str(reason)) from reason
    return data


def workloads(images: Sequence[Path], photo: Path | None) -> list[Workload]:
    if images:
        return [Workload("your images", [_read(path) for path in images[:_MOST_FILES]])]
    source = decode(_read(photo)).rgb if photo else None
    made = []
    for width, height in SIZES:
        if source is None:
            rgb = scene(height, width)
        else:
            way = cv2.INTER_AREA if width < source.shape[1] else cv2.INTER_CUBIC
            rgb = cv2.resize(source, (width, height), interpolation=way)
        jpeg = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
        made.append(Workload(f"{width}x{height}", [jpeg.tobytes()]))
    return made
