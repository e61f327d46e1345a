"""This module writes frames as H.264 in an MP4 file, which every player can open."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from preproc_gen.inference.output.safe_files import open_locked

_TIME_BASE = Fraction(1, 90_000)
# FFmpeg's number for the BT.601 colour matrix.
_BT601 = 6


class VideoWriter:
    """Writes a video inside a `with` block. The file is playable even if the block fails."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path = path
        # This denominator keeps the NTSC rates, such as 30000/1001, exact.
        self._rate = Fraction(rate).limit_denominator(1001)
        self._container: Any = None
        self._last_pts = -1

    def __enter__(self) -> "VideoWriter":
        return self

    def _open(self, height: int, width: int) -> None:
        self._lock = open_locked(self._path)
        self._container = av.open(
            str(self._path.absolute()), "w", options={"movflags": "+faststart"}
        )
        stream = self._container.add_stream(
            "libx264", self._rate, {"preset": "veryfast", "crf": "20"}
        )
        stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
        stream.time_base = stream.codec_context.time_base = _TIME_BASE
        # PyAV converts RGB with BT.601. Without this tag, players assume BT.709 for large videos.
        stream.codec_context.colorspace = _BT601
        self._stream = stream

    def add(self, rgb: np.ndarray, seconds: float) -> None:
        """Append a frame that is shown at the given time."""
        # YUV 4:2:0 needs an even height and width.
        height, width = rgb.shape[:2]
        padded = np.pad(rgb, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        if self._container is None:
            self._open(*padded.shape[:2])
        frame = av.VideoFrame.from_ndarray(padded, format="rgb24")
        # The encoder needs each timestamp to be later than the one before.
        self._last_pts = max(round(seconds / _TIME_BASE), self._last_pts + 1)
        frame.pts = self._last_pts
        frame.time_base = _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def __exit__(self, *_: object) -> None:
        if self._container is not None:
            with self._lock, self._container:
                self._container.mux(self._stream.encode(None))
