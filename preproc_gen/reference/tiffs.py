"""This module reads TIFFs with tifffile, in the layouts that OpenCV and Pillow get wrong."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# These are values of the tag PhotometricInterpretation.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
# These are values of the tag ExtraSamples, which says what each of the last bands holds.
_NOT_ALPHA, _PREMULTIPLIED_ALPHA, _PLAIN_ALPHA = 0, 1, 2


def needs_tifffile(data: bytes) -> bool:
    """Return whether this is a grey or RGB TIFF that has over 8 bits, or extra bands (channels)."""
    if not data.startswith(_SIGNATURES):
        return False
    with _first_page(data) as page:
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            return False
        plain_bands = 3 if page.photometric == _RGB else 1
        return bool(page.bitspersample > 8 or page.samplesperpixel != plain_bands)


def read(data: bytes) -> tuple[np.ndarray, int, bool]:
    """Return the RGB or RGBA pixels, the orientation, and whether the header gave their range.

    A header gives the range if it declares 9 to 15 bits. Such samples are scaled to 16 bits.
    """
    with _first_page(data) as page:
        # tifffile's shape is (planar bands, depth, height, width, interleaved bands).
        stored = page.asarray(squeeze=False)[:, 0]
        bands = list(np.concatenate(stored, axis=2).transpose(2, 0, 1))
        orientation = int(page.tags.valueof("Orientation", 1))
        extra_samples = list(page.extrasamples)
        photometric, bits = page.photometric, page.bitspersample
    if stored.dtype not in (np.uint8, np.uint16):
        raise OSError(f"its samples are {stored.dtype}, not uint8 or uint16")
    header_gives_range = 8 < bits < 16
    if header_gives_range:
        bands = [band * np.uint16(2 ** (16 - bits)) for band in bands]

    usual_band_count = 3 if photometric == _RGB else 1
    if not extra_samples and len(bands) == usual_band_count + 1:
        # One extra band that the header does not describe is taken for alpha.
        extra_samples = [_PLAIN_ALPHA]
    meanings = [_NOT_ALPHA] * (len(bands) - len(extra_samples)) + extra_samples
    colours, alphas = [], []
    for band, meaning in zip(bands, meanings, strict=True):
        if meaning == _NOT_ALPHA:
            colours.append(band)
        else:
            alphas.append(band)
    if photometric != _RGB and len(colours) not in (1, 3):
        raise OSError(f"it has {len(colours)} bands, not 1 or 3")

    # One grey band is repeated, and bands after the third, such as infrared, are dropped.
    rgb = np.dstack((colours * 3)[:3])
    max_value = np.iinfo(stored.dtype).max
    if photometric == _WHITE_IS_ZERO:
        rgb = max_value - rgb
    if _PREMULTIPLIED_ALPHA in extra_samples:
        divided = rgb.astype(np.float64) * max_value / alphas[0].clip(min=1)[..., None]
        rgb = divided.clip(max=max_value)
    pixels = np.dstack([rgb, *alphas[:1]]).astype(stored.dtype)
    return pixels, orientation, header_gives_range


@contextmanager
def _first_page(data: bytes) -> Iterator[Any]:
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            yield file.pages.first
    except Exception as error:  # On a damaged file, tifffile raises errors of every class.
        raise OSError(f"tifffile cannot decode it: {error}") from error
