"""This module makes small test images and files."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from preproc_gen.reference.scene import scene


def noise(height, width, seed=0):
    """Return random RGB pixels, which are always the same for one size and seed."""
    return np.random.default_rng([height, width, seed]).integers(0, 256, (height, width, 3), "u1")


def encoded(image, kind="PNG", orientation=None, **options):
    """Return an array or a Pillow image as a file's bytes, with an optional EXIF orientation."""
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
    """Return a JPEG of a synthetic scene."""
    return encoded(scene(height, width, seed), "JPEG", quality=90)


def png_claiming(height, width):
    """Return a tiny file whose header announces a huge image."""
    data = bytearray(encoded(noise(4, 4)))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def bad_uploads():
    """Return bad files by name, each with a word that its error must contain."""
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


def png_from_chunks(*chunks):
    """Return a PNG of these (kind, body) chunks, each with a valid checksum."""
    parts = [
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def png_with_broken_data(height=60, width=80):
    """Return a PNG whose checksums are all valid, and whose compressed data is not."""
    rows = np.pad(scene(height, width).reshape(height, -1), ((0, 0), (1, 0)))
    compressed = bytearray(zlib.compress(rows.tobytes()))
    compressed[20:60] = bytes(range(40))
    header = struct.pack(">IIBB3x", width, height, 8, 2)
    return png_from_chunks((b"IHDR", header), (b"IDAT", bytes(compressed)), (b"IEND", b""))


def png_16_bit(samples):
    """Return a PNG of uint16 grey, RGB or RGBA, for which libpng chooses each row's filter."""
    import imagecodecs

    return imagecodecs.png_encode(np.ascontiguousarray(samples, np.uint16))


def tiff(bands, photometric="rgb", planar=False, **options):
    """Return a TIFF of [height, width, bands], written by tifffile."""
    import tifffile

    file = io.BytesIO()
    if bands.shape[2] == 1:
        bands = bands[..., 0]
    elif planar:
        bands, options = bands.transpose(2, 0, 1), options | {"planarconfig": "separate"}
    else:
        options |= {"planarconfig": "contig"}
    tifffile.imwrite(file, bands, photometric=photometric, metadata=None, **options)
    return file.getvalue()
