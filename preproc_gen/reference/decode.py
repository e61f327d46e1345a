"""What a file shows, by OpenCV wherever OpenCV is right."""

import io
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image, ImageOps

# OpenCV multiplies a TIFF's colours by its alpha, and only some versions turn a WebP upright.
_BY_OPENCV = ("JPEG", "MPO", "PNG", "BMP")


@dataclass(frozen=True)
class Decoded:
    rgb: np.ndarray
    is_jpeg: bool = False
    # Grey levels by which right decoders differ on this kind of file.
    leeway: int = 0


def decode(data: bytes, exif_orientation: bool = True) -> Decoded:
    """Raises OSError for a file that cannot be read."""
    with Image.open(io.BytesIO(data)) as file:
        deep = file.mode.startswith("I") or (file.format == "PNG" and data[24] == 16)
        # CMYK has no one conversion to RGB, and 16 bits may be rounded or cut to 8.
        leeway = 2 if file.mode == "CMYK" else int(deep)
        if file.format not in _BY_OPENCV and not deep:
            image = ImageOps.exif_transpose(file) if exif_orientation else file
            return Decoded(np.asarray(image.convert("RGBA").convert("RGB")), leeway=leeway)
        flags = cv2.IMREAD_COLOR_RGB | (0 if exif_orientation else cv2.IMREAD_IGNORE_ORIENTATION)
        rgb = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        if rgb is None:
            raise OSError("OpenCV cannot decode it")
        return Decoded(rgb, file.format in ("JPEG", "MPO"), leeway)
