"""H.264 in MP4, as every player takes it."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

_TICK = Fraction(1, 90_000)


class VideoWriter:
    """A context manager. What was added is playable however the run ends."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path, self._rate = path, Fraction(rate).limit_denominator(1001)
        self._container: Any = None
        self._last = -1

    def __enter__(self) -> "VideoWriter":
        return self

    def _open(self, height: int, width: int) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(
            str(self._path.absolute()), "w", options={"movflags": "+faststart"}
        )
        stream = self._container.add_stream(
            "libx264", self._rate, {"preset": "veryfast", "crf": "20"}
        )
        stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
        stream.time_base = stream.codec_context.time_base = _TICK
        # The conversion from RGB is BT.601's, which players would not assume of a large picture.
        stream.codec_context.colorspace = 6
        self._stream = stream

    def add(self, rgb: np.ndarray, seconds: float) -> None:
        # Its colours are stored for pairs of rows and columns.
        even = np.pad(rgb, [(0, length % 2) for length in rgb.shape[:2]] + [(0, 0)], "edge")
        if self._container is None:
            self._open(*even.shape[:2])
        frame = av.VideoFrame.from_ndarray(even, format="rgb24")
        frame.pts = self._last = max(round(seconds / _TICK), self._last + 1)
        frame.time_base = _TICK
        self._container.mux(self._stream.encode(frame))

    def __exit__(self, *_: object) -> None:
        if self._container is not None:
            with self._container:
                self._container.mux(self._stream.encode(None))
