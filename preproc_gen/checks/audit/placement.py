"""This module measures where an image lands on a model's canvas, by sending two colour ramps.

Each pixel of a ramp encodes its own position in the source image. So the output shows the scale
and the offset even if the image is cropped, or is padded with copies of itself.
"""

from itertools import product

import numpy as np

from preproc_gen.checks.audit.subject import Size, Subject
from preproc_gen.checks.audit.values import Normalization
from preproc_gen.reference.geometry import Placement

# A ramp starts at this grey level and rises by this span, so that no filter clips it.
_RAMP_START, _RAMP_SPAN = 13, 220
# A ramp's slope is measured over this many pixels, because single steps are too noisy.
_SLOPE_STEP = 6
# This noise is tiled over a ramp. Its sides are prime, so it rarely lines up with a resize.
_DITHER = np.random.default_rng(0).uniform(0, 8, (61, 59)).astype(np.float32)

# The offset of the image on the canvas, and its resized length, along one axis.
Extent = tuple[int, int]


def ramp(size: Size, axis: int) -> np.ndarray:
    """Return an image in which red rises and green falls along an axis.

    Red minus green gives the position, and any rounding bias cancels out. Both carry the same
    dither, so that their rounding errors average out along a line. Blue is 0 for axis 0 and 255
    for axis 1, which tells the image apart from a constant border of any colour.
    """
    fractions = (np.arange(size[axis], dtype=np.float32) + 0.5) / size[axis]
    fractions = np.expand_dims(fractions, 1 - axis)
    dither = np.tile(_DITHER, np.floor_divide(size, _DITHER.shape) + 1)[: size[0], : size[1]]
    image = np.full((*size, 3), 255 * axis, np.uint8)
    image[..., 0] = _RAMP_START + dither + _RAMP_SPAN * fractions
    image[..., 1] = _RAMP_START + dither + _RAMP_SPAN * (1 - fractions)
    return image


def measure_placement(
    subject: Subject, normalization: Normalization, size: Size
) -> Placement | None:
    """Return where an image of this size lands, or None if the output is not a copy of it."""
    outputs = [normalization.to_levels(subject.run(ramp(size, axis))) for axis in (0, 1)]
    if outputs[0].shape != outputs[1].shape:
        return None
    # Blue differs between the two ramps, so it differs wherever the output shows the image.
    shows_image = outputs[1][..., 2] - outputs[0][..., 2] > 128
    if not shows_image.any():
        return None
    spans = [np.flatnonzero(shows_image.any(axis=1 - axis)) for axis in (0, 1)]
    box = tuple(slice(span[0], span[-1] + 1) for span in spans)
    extents = []
    for axis, span in enumerate(spans):
        content = outputs[axis][box]
        red_minus_green = (content[..., 0] - content[..., 1]).mean(axis=1 - axis)
        fractions = red_minus_green / (2 * _RAMP_SPAN) + 0.5
        # A constant border marks the image's ends. Without one, the ramp's slope must give them.
        has_constant_border = len(span) < shows_image.shape[axis]
        extent = (int(span[0]), len(fractions)) if has_constant_border else _fit_ramp(fractions)
        if extent is None:
            return None
        extents.append(extent)
    (top, height), (left, width) = extents
    return Placement(*size, height, width, top, left, *shows_image.shape)


def _image_stretch(fractions: np.ndarray) -> tuple[int, int] | None:
    """Return the start and end of the rising stretch that is the image, or None if none rises.

    A mirrored or wrapped border has rising stretches too. The image itself is the longest one, or
    among about equally long ones the one nearest to the middle.
    """
    rises = fractions[_SLOPE_STEP:] - fractions[:-_SLOPE_STEP]
    clear_rises = rises[rises > 1e-3]
    if not len(clear_rises):
        return None
    is_rising = rises > 0.4 * np.median(clear_rises)
    # With a 0 at both ends, the changes come in pairs: the start and the end of each stretch.
    changes = np.flatnonzero(np.diff(np.concatenate([[0], is_rising, [0]])))
    stretches = changes.reshape(-1, 2)
    lengths = stretches[:, 1] - stretches[:, 0]
    longest = stretches[lengths >= 0.97 * lengths.max()]
    distances_from_middle = np.abs(longest.mean(axis=1) - len(fractions) / 2)
    start, end = longest[distances_from_middle.argmin()]
    return start, end


def _fit_ramp(fractions: np.ndarray) -> Extent | None:
    """Fit a line to a ramp in the output, and return the image's extent along that axis.

    `fractions` holds the position in the source, from 0 to 1, that each output pixel shows.
    """
    stretch = _image_stretch(fractions)
    if stretch is None:
        return None
    start, end = stretch
    # Filters bend the ramp near its ends, so the line is fitted without them.
    margin = (end - start) // 10
    positions = np.arange(start + _SLOPE_STEP + margin, end - margin)
    if len(positions) < 4:
        return None
    slope, intercept = np.polyfit(positions + 0.5, fractions[positions], 1)
    if slope < 1e-5:
        return None
    exact_length, centre = 1 / slope, (0.5 - intercept) / slope
    length = round(exact_length)
    if abs(exact_length - length) > 0.25:
        # The model scales by the exact ratio. The centre is still exact: it lies on a pixel's edge
        # if the rounded length is even, and in a pixel's middle if it is odd.
        parity = round(2 * centre) % 2
        length = 2 * round((exact_length - parity) / 2) + parity
    offset = centre - length / 2
    # OpenCV's nearest neighbour shifts the image by up to half a pixel, which is not an offset.
    if length == len(fractions) and abs(offset) < 0.75:
        return 0, length
    # The small bias makes an offset of about half a pixel round down every time.
    return round(offset - 0.1), length


def _stripes(size: Size) -> np.ndarray:
    """Return an image with random horizontal stripes in red, and vertical ones in green."""
    random, image = np.random.default_rng(0), np.zeros((*size, 3), np.uint8)
    image[..., 0] = random.choice([40, 200], (size[0], 1))
    image[..., 1] = random.choice([40, 200], size[1])
    return image


def is_nearest_neighbour(subject: Subject, normalization: Normalization, size: Size) -> bool:
    """Return whether the model copies pixels, and never blends two of them."""
    red = normalization.to_levels(subject.run(_stripes(size)))[..., 0]
    # The three levels are the dark stripes, the light stripes and the padding.
    return len(np.unique(red.round())) <= 3


def refine_for_nearest(
    subject: Subject, normalization: Normalization, rough: Placement
) -> Placement:
    """Correct a placement with stripes, because a nearest neighbour makes a ramp inexact."""
    image = _stripes(rough.source)
    output = normalization.to_levels(subject.run(image))
    if output.shape[:2] != rough.canvas:
        return rough
    middle_row, middle_column = ((span.start + span.stop) // 2 for span in rough.content)
    top, height = _match_stripes(
        image[:, 0, 0], output[:, middle_column, 0], (rough.top, rough.resized_height)
    )
    left, width = _match_stripes(
        image[0, :, 1], output[middle_row, :, 1], (rough.left, rough.resized_width)
    )
    return Placement(*rough.source, height, width, top, left, *rough.canvas)


def _match_stripes(source: np.ndarray, output: np.ndarray, rough: Extent) -> Extent:
    """Return the extent, near the rough one, that best maps the source's stripes to the output."""

    def score(extent: Extent) -> tuple[int, bool]:
        offset, length = extent
        positions = np.arange(max(offset, 0), min(offset + length, len(output)))
        matches = 0
        # OpenCV copies the pixel under each corner, and Pillow the one under each centre.
        for sample_offset in (0, 0.5):
            source_positions = (positions - offset + sample_offset) * len(source) // length
            copied = source[source_positions.astype(int)]
            matches = max(matches, int(np.sum(np.abs(copied - output[positions]) < 1)))
        mismatches = len(positions) - matches
        fills_the_canvas = extent == (0, len(output))
        return matches - mismatches, fills_the_canvas

    # The smallest changes come first, so that they win a tie.
    changes = sorted(product(range(-3, 4), repeat=2), key=lambda change: np.abs(change).sum())
    extents = [(rough[0] + shift, max(rough[1] + growth, 1)) for shift, growth in changes]
    return max(extents, key=score)
