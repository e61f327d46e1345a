"""This module writes small videos in which each frame shows its own number."""

import av
import numpy as np


def frame(number, height=48, width=64):
    """Return a red frame whose brightness encodes its number, with a green top left corner."""
    pixels = np.full((height, width, 3), (100 + 15 * (number % 11), 0, 0), np.uint8)
    pixels[:16, :16] = 0, 255, 0
    return pixels


def write(target, numbers, container=None, rotation=0, **options):
    """Write 25 frames a second. `numbers` may arrive slowly, as they do from a camera."""
    with av.open(target, "w", container, options=options) as file:
        stream = file.add_stream("libx264", 25, {"tune": "zerolatency", "crf": "5", "g": "10"})
        stream.height, stream.width, stream.pix_fmt = 48, 64, "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for number in numbers:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame(number), "rgb24")))
        file.mux(stream.encode(None))
    return target
