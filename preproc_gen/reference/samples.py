"""This module makes synthetic input of whichever kind a spec takes."""

import numpy as np

from preproc_gen.spec.model import Spec


def sample(spec: Spec, rgb: np.ndarray, depth: int = 1) -> np.ndarray:
    """Turn an RGB picture into the kind of input that the spec takes.

    All of its channels, slices and bytes differ, so that a check notices if any are swapped.
    """
    if spec.takes_photos:
        return rgb
    channels = []
    for index in range(spec.source_channels):
        # Further channels repeat red, green and blue, shifted 5 pixels further right each time.
        repetition, colour = divmod(index, 3)
        channels.append(np.roll(rgb[..., colour], 5 * repetition, axis=1))
    values = np.dstack(channels)
    if spec.input_dtype != "uint8":
        high_bytes, low_bytes = values, values[::-1, ::-1]
        values = (high_bytes.astype(np.uint16) << 8) | low_bytes
    if spec.input_dtype == "float32":
        # Subtracting 0.25 makes some of the values negative.
        values = ((values / 65535 - 0.25) * spec.tensor.divide_by).astype(np.float32)
    if spec.axes == 3:
        # Each slice is the picture, shifted further down and to the right.
        slices = [np.roll(values, (2 * index, 3 * index), axis=(0, 1)) for index in range(depth)]
        return np.array(slices)
    return values[0] if spec.axes == 1 else values


def usual_depth(spec: Spec) -> int:
    """Return a typical number of frames or slices for this spec's input."""
    return spec.clip.frames or spec.resize.depth or 8
