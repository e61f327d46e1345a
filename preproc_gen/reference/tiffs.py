"""This module reads TIFFs with tifffile, in the layouts that OpenCV and Pillow get wrong."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA = 1, 2


def needs_tifffile(data: bytes) -> bool:
    """Return whether this is a grey or RGB TIFF that is more than plain 8-bit grey or RGB."""
    if not data.startswith(_SIGNATURES):
        return False
    with _first_page(data) as page:
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            return False
        plain_bands = 3 if page.photometric == _RGB else 1
        return bool(page.bitspersample > 8 or page.samplesperpixel != plain_bands)


def read(data: bytes) -> tuple[np.ndarray, int, bool]:
    """Return the RGB or RGBA pixels, the orientation, and whether the header gave their range."""
    with _first_page(data) as page:
        # tifffile's shape is (planar bands, depth, height, width, interleaved bands).
        stored = page.asarray(squeeze=False)[:, 0]
        bands = list(np.concatenate(stored, axis=2).transpose(2, 0, 1))
        orientation = int(page.tags.valueof("Orientation", 1))
        extras, photometric, bits = list(page.extrasamples), page.photometric, page.bitspersample
    if stored.dtype not in (np.uint8, np.uint16):
        raise OSError(f"its samples are {stored.dtype}")
    if 8 < bits < 16:
        bands = [band * np.uint16(2 ** (16 - bits)) for band in bands]
    if not extras and len(bands) == (4 if photometric == _RGB else 2):
        extras = [_PLAIN_ALPHA]
    meanings = [0] * (len(bands) - len(extras)) + extras
    colours = [band for band, meaning in zip(bands, meanings, strict=True) if not meaning]
    alphas = [band for band, meaning in zip(bands, meanings, strict=True) if meaning]
    if photometric != _RGB and len(colours) not in (1, 3):
        raise OSError(f"it has {len(colours)} bands")
    rgb, opaque = np.dstack((colours * 3)[:3]), np.iinfo(stored.dtype).max
    if photometric == _WHITE_IS_ZERO:
        rgb = opaque - rgb
    if _PREMULTIPLIED_ALPHA in extras:
        divided = rgb.astype(np.float64) * opaque / alphas[0].clip(min=1)[..., None]
        rgb = divided.clip(max=opaque)
    return np.dstack([rgb, *alphas[:1]]).astype(stored.dtype), orientation, 8 < bits < 16


@contextmanager
def _first_page(data: bytes) -> Iterator[Any]:
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            yield file.pages.first
    except Exception as error:  # On a damaged file, tifffile raises errors of every class.
        raise OSError(f"tifffile cannot decode it: {error}") from error
