"""This module makes synthetic input of whichever kind a spec takes."""

import numpy as np

from preproc_gen.spec.model import Spec


def sample(spec: Spec, rgb: np.ndarray, depth: int = 1) -> np.ndarray:
    """Return an input made from a picture, in which all channels, slices and bytes differ."""
    if spec.takes_photos:
        return rgb
    planes = [
        np.roll(rgb[..., index % 3], index // 3 * 5, 1) for index in range(spec.source_channels)
    ]
    values = np.dstack(planes)
    if spec.input_dtype != "uint8":
        values = values.astype(np.uint16) << 8 | values[::-1, ::-1]
    if spec.input_dtype == "float32":
        values = ((values / 65535 - 0.25) * spec.tensor.divide_by).astype(np.float32)
    if spec.axes == 3:
        return np.array([np.roll(values, (index * 2, index * 3), (0, 1)) for index in range(depth)])
    return values[0] if spec.axes == 1 else values


def usual_depth(spec: Spec) -> int:
    """Return a typical number of frames or slices for this spec's input."""
    return spec.clip.frames or spec.resize.depth or 8
