import io
import struct
import zlib

import numpy as np
from PIL import Image

from preproc_gen.reference.scene import scene


def noise(height, width, seed=0):
    return np.random.default_rng([height, width, seed]).integers(0, 256, (height, width, 3), "u1")


def encoded(image, kind="PNG", orientation=None, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    if kind == "PNG":
        options.setdefault("compress_level", 1)
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def photo(height=240, width=320, seed=0):
    return encoded(scene(height, width, seed), "JPEG", quality=90)


def png_claiming(height, width):
    """A tiny file whose header announces a huge image."""
    data = bytearray(encoded(noise(4, 4)))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def bad_uploads():
    """Each with a word that its error must have."""
    jpeg, png = photo(), encoded(noise(60, 80))
    return {
        "empty": (b"", "empty"),
        "text": (b"this is not a picture\n" * 9, "text"),
        "HTML": (b"<!DOCTYPE html><html><body>404 Not Found</body></html>", "HTML"),
        "half a JPEG": (jpeg[: len(jpeg) // 2], "truncated"),
        "a JPEG's header": (jpeg[:120], "truncated"),
        "half a PNG": (png[: len(png) // 2], "truncated"),
        "400 megapixels": (png_claiming(20_000, 20_000), "megapixels"),
    }
