"""Where an image of a given size lands on the canvas, from two ramps."""

from itertools import product

import numpy as np

from preproc_gen.checks.audit.subject import Size, Subject
from preproc_gen.checks.audit.values import Values
from preproc_gen.reference.geometry import Placement

_SPAN = 220
_STEP = 6
_DITHER = np.random.default_rng(0).uniform(0, 8, (61, 59)).astype(np.float32)


def ramp(size: Size, axis: int) -> np.ndarray:
    """Red rises and green falls along the axis, so their difference is free of rounding bias.

    Both carry the same dither, which averages the rounding away. Blue is 0 for one axis and
    255 for the other, which tells the image from a constant border of any colour.
    """
    along = np.expand_dims((np.arange(size[axis], dtype=np.float32) + 0.5) / size[axis], 1 - axis)
    base = 13 + np.tile(_DITHER, np.floor_divide(size, _DITHER.shape) + 1)[: size[0], : size[1]]
    image = np.full((*size, 3), 255 * axis, np.uint8)
    image[..., 0] = base + _SPAN * along
    image[..., 1] = base + _SPAN * (1 - along)
    return image


def _stripes(size: Size) -> np.ndarray:
    """Red is dark or light by row, and green by column."""
    chance, image = np.random.default_rng(0), np.zeros((*size, 3), np.uint8)
    image[..., 0] = chance.choice([40, 200], (size[0], 1))
    image[..., 1] = chance.choice([40, 200], size[1])
    return image


def copies_pixels(subject: Subject, values: Values, size: Size) -> bool:
    """Whether nothing lies between two neighbours, as under a nearest-neighbour filter."""
    red = values.to_levels(subject.show(_stripes(size)))[..., 0]
    return len(np.unique(red.round())) <= 3


def sharpened(subject: Subject, values: Values, rough: Placement) -> Placement:
    """A nearest neighbour's steps put a ramp's fit a pixel or two off, but show the exact place."""
    image = _stripes(rough.source)
    output, (rows, columns) = values.to_levels(subject.show(image)), rough.content
    if output.shape[:2] != rough.canvas:
        return rough
    middle = (rows.start + rows.stop) // 2, (columns.start + columns.stop) // 2
    top, height = _matched(image[:, 0, 0], output[:, middle[1], 0], rough.top, rough.resized[0])
    left, width = _matched(image[0, :, 1], output[middle[0], :, 1], rough.left, rough.resized[1])
    return Placement(*rough.source, height, width, top, left, *rough.canvas)


def _matched(source: np.ndarray, seen: np.ndarray, offset: int, length: int) -> tuple[int, int]:
    """The offset and length under which most of the line is a copy. In a tie, the plainest."""

    def copied(place: tuple[int, int]) -> int:
        places = np.arange(max(place[0], 0), min(sum(place), len(seen)))
        # OpenCV takes the pixel under each corner, and Pillow the one under each centre.
        picks = [(places - place[0] + half) * len(source) // place[1] for half in (0, 0.5)]
        same = [np.abs(source[each.astype(int)] - seen[places]) < 1 for each in picks]
        return max(2 * int(each.sum()) - len(places) for each in same)

    near = sorted(product(range(-3, 4), repeat=2), key=lambda change: np.abs(change).sum())
    options = [(offset + shift, max(length + more, 1)) for shift, more in near]
    return max(options, key=lambda place: (copied(place), place == (0, len(seen))))


def measure_placement(subject: Subject, values: Values, size: Size) -> Placement | None:
    """None where the output is no placed copy of the image."""
    outputs = [values.to_levels(subject.show(ramp(size, axis))) for axis in (0, 1)]
    if outputs[0].shape != outputs[1].shape:
        return None
    inside = outputs[1][..., 2] - outputs[0][..., 2] > 128
    spans = [np.flatnonzero(inside.any(axis=1 - axis)) for axis in (0, 1)]
    if not len(spans[0]):
        return None
    box = tuple(slice(span[0], span[-1] + 1) for span in spans)
    placed = []
    for axis, span in enumerate(spans):
        content = outputs[axis][box]
        fraction = (content[..., 0] - content[..., 1]).mean(axis=1 - axis) / (2 * _SPAN) + 0.5
        padded = len(span) < inside.shape[axis]
        placed.append((int(span[0]), len(fraction)) if padded else _fit(fraction))
    if not placed[0] or not placed[1]:
        return None
    (top, height), (left, width) = placed[0], placed[1]
    return Placement(*size, height, width, top, left, *inside.shape)


def _fit(fraction: np.ndarray) -> tuple[int, int] | None:
    """The offset and length of the ramp, which may be cropped or have copies as its border."""
    rises = fraction[_STEP:] - fraction[:-_STEP]
    if not np.any(rises > 1e-3):
        return None
    rising = np.concatenate([[0], rises > 0.4 * np.median(rises[rises > 1e-3]), [0]])
    runs = np.flatnonzero(np.diff(rising)).reshape(-1, 2)
    lengths = runs[:, 1] - runs[:, 0]
    whole = runs[lengths >= 0.97 * lengths.max()]
    start, end = whole[np.abs(whole.mean(axis=1) - len(fraction) / 2).argmin()]
    margin = (end - start) // 10
    positions = np.arange(start + _STEP + margin, end - margin)
    if len(positions) < 4:
        return None
    slope, intercept = np.polyfit(positions + 0.5, fraction[positions], 1)
    if slope < 1e-5:
        return None
    exact, centre = 1 / slope, (0.5 - intercept) / slope
    length = round(exact)
    if abs(exact - length) > 0.25:
        # Sub-pixel scaling. The centre is still exact, and gives the length's parity.
        parity = round(2 * centre) % 2
        length = 2 * round((exact - parity) / 2) + parity
    offset = centre - length / 2
    # OpenCV's nearest neighbour sits up to half a pixel late.
    return (0 if length == len(fraction) and abs(offset) < 0.75 else round(offset - 0.1)), length
