"""This module makes ordinary files of every kind, each with the pixels that it shows."""

import struct

import cv2
import numpy as np
from PIL import Image, ImageOps

from preproc_gen.reference.scene import scene
from tests.support.images import encoded, noise

UPRIGHT = scene(216, 162)
# For each EXIF orientation, this turns an upright image into the pixels that the file stores.
_STORED_AS = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: image.transpose(1, 0, 2),
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).transpose(1, 0, 2),
    8: lambda image: np.rot90(image, -1),
}


def rotated(orientation, kind, **options):
    """Return a file of this format that shows UPRIGHT once its EXIF orientation is applied."""
    stored = np.ascontiguousarray(_STORED_AS[orientation](UPRIGHT))
    return encoded(stored, kind, orientation, **options)


def _by_opencv(data):
    """Return the file, and the RGB pixels that OpenCV decodes from it."""
    return data, cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)


def with_tag_as_text(data, tag, kind):
    """Return the file with the type of one TIFF or EXIF tag wrongly changed to text."""
    for order in "<>":
        entry = struct.pack(f"{order}HHI", tag, kind, 1)
        if entry in data:
            return data.replace(entry, struct.pack(f"{order}HHI", tag, 2, 1), 1)
    raise LookupError(tag)


def with_faulty_exif(kind):
    """Return a rotated file whose EXIF data also has a resolution tag of the wrong type."""
    exif = Image.Exif()
    exif.update({0x0112: 6, 282: 72})
    return with_tag_as_text(
        encoded(np.rot90(UPRIGHT).copy(), kind, exif=exif, lossless=True), 282, 5
    )


def with_xmp_first(jpeg, comment=0):
    """Return the JPEG with a comment of `comment` bytes and an XMP orientation at its start."""
    xmp = b'http://ns.adobe.com/xap/1.0/\0<x:xmpmeta tiff:Orientation="6"/>'
    start = jpeg[:2] + b"\xff\xfe" + struct.pack(">H", comment + 2) + bytes(comment)
    return start + b"\xff\xe1" + struct.pack(">H", len(xmp) + 2) + xmp + jpeg[2:]


def _float_tiff(order):
    """Return one grey pixel, written by hand since the libraries use this machine's byte order."""
    tags = {256: 1, 257: 1, 258: 32, 259: 1, 262: 1, 273: 8, 277: 1, 278: 1, 279: 4, 339: 3}
    entries = [struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items()]
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIfH", 42, 12, 90, len(tags))
    return head + b"".join(entries) + bytes(4)


def odd_samples():
    """Return TIFFs whose samples have no agreed range."""
    grey, plain = UPRIGHT[..., 0], [cv2.IMWRITE_TIFF_COMPRESSION, 1]
    files = {kind: encoded(grey.astype(kind), "TIFF") for kind in ("float32", "int32")}
    for kind in ("float32", "int16"):
        files[f"RGB {kind}"] = cv2.imencode(".tiff", UPRIGHT.astype(kind), plain)[1].tobytes()
    return files | {"little-endian": _float_tiff("<"), "big-endian": _float_tiff(">")}


def ordinary_files():
    """Return each file with its correct RGB pixels and its tolerance in grey levels, by name."""
    image = Image.fromarray(UPRIGHT)
    grey, palette = ImageOps.grayscale(image), image.quantize(64)
    as_rgb = {"grey": np.dstack([np.asarray(grey)] * 3), "palette": np.asarray(palette.convert())}
    alpha = np.dstack([UPRIGHT, noise(216, 162)[..., 0]])
    deep = UPRIGHT[..., ::-1].astype(np.uint16) * 257
    files = {
        "progressive": _by_opencv(encoded(image, "JPEG", progressive=True)),
        "grey JPEG": _by_opencv(encoded(grey, "JPEG")),
        "multi-picture": _by_opencv(encoded(image, "MPO", save_all=True, append_images=[grey])),
        "trailing bytes": _by_opencv(encoded(image, "JPEG") + b"a phone's own notes" * 50),
        "grey PNG": (encoded(grey), as_rgb["grey"]),
        "grey TIFF": (encoded(grey, "TIFF"), as_rgb["grey"]),
        "grey TIFF with alpha": (encoded(grey.convert("LA"), "TIFF"), as_rgb["grey"]),
        "palette PNG": (encoded(palette, transparency=3), as_rgb["palette"]),
        "palette BMP": (encoded(palette, "BMP"), as_rgb["palette"]),
        "GIF": (encoded(palette, "GIF"), as_rgb["palette"]),
        "PNG with alpha": (encoded(alpha), UPRIGHT),
        "TIFF with alpha": (encoded(alpha, "TIFF"), UPRIGHT),
        "WebP with alpha": (encoded(alpha, "WEBP", lossless=True, exact=True), UPRIGHT),
        "BMP": (encoded(image, "BMP"), UPRIGHT),
        "16-bit PNG": (cv2.imencode(".png", deep)[1].tobytes(), UPRIGHT),
        "16-bit TIFF": (cv2.imencode(".tiff", deep)[1].tobytes(), UPRIGHT),
        "XMP before EXIF": (with_xmp_first(rotated(6, "JPEG")), _by_opencv(rotated(6, "JPEG"))[1]),
        "XMP alone": _by_opencv(with_xmp_first(encoded(image, "JPEG"))),
        "WEBP with a faulty tag": (with_faulty_exif("WEBP"), UPRIGHT),
        "filled JPEG": _by_opencv(b"\xff\xd8" + b"\xff" * 100_000 + encoded(image, "JPEG")[2:]),
        "1x1": (encoded(noise(1, 1)), noise(1, 1)),
        "2x3000": (encoded(noise(3000, 2)), noise(3000, 2)),
    }
    for orientation in _STORED_AS:
        files[f"JPEG {orientation}"] = _by_opencv(rotated(orientation, "JPEG"))
        for kind in ("PNG", "TIFF", "WEBP"):
            files[f"{kind} {orientation}"] = (rotated(orientation, kind, lossless=True), UPRIGHT)
    cases = {name: (*pair, 0) for name, pair in files.items()}
    cases["CMYK"] = (*_by_opencv(encoded(image.convert("CMYK"), "JPEG")), 2)
    cases["AVIF"] = (encoded(image, "AVIF", quality=100, subsampling="4:4:4"), UPRIGHT, 3)
    return cases
