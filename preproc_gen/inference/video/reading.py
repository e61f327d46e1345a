"""Upright RGB frames, with their times."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.client.folders import BARE_VIDEO_SUFFIXES, VIDEO_SUFFIXES
from preproc_gen.protocol.errors import warn

_CAMERA = re.compile(r"/dev/(video\d+|v4l/.+)")
_STREAM = re.compile(r"(rtsps?|rtmps?|https?|srt|udp|rtp|tcp)://", re.IGNORECASE)
# Containers round their length, and some count a last frame's duration that no packet has.
_MISSING_SECONDS = 0.25


class BrokenVideo(Exception):
    """Raised after the frames that could be read."""


def is_video(source: str) -> bool:
    is_file = Path(source).suffix.lower() in VIDEO_SUFFIXES and not Path(source).is_dir()
    return is_file or bool(_CAMERA.fullmatch(source) or _STREAM.match(source))


@dataclass(frozen=True)
class Frame:
    number: int
    seconds: float
    picture: Any
    matrix: np.ndarray | None
    # A pixel's width over its height.
    pixel_aspect: float = 1

    def rgb(self) -> np.ndarray:
        """Converted only when asked for, so that a dropped frame costs less."""
        width = max(round(self.picture.width * self.pixel_aspect), 1)
        pixels = self.picture.to_ndarray(format="rgb24", width=width)
        if self.matrix is None:
            return pixels
        # A player shows the point (x, y) at (a x + c y, b x + d y).
        a, b, _, c, d = self.matrix[:5].tolist()
        if abs(a) < abs(b):
            pixels, a, d = pixels.transpose(1, 0, 2), c, b
        return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


class Video:
    def __init__(self, source: str, timeout: float) -> None:
        import av

        is_camera, is_stream = bool(_CAMERA.fullmatch(source)), bool(_STREAM.match(source))
        try:
            self._container: Any = av.open(
                source if is_stream else str(Path(source).absolute()),
                format="v4l2" if is_camera else None,
                # FFmpeg would study a stream for five seconds first.
                options={"rtsp_transport": "tcp", "analyzeduration": "500000"} if is_stream else {},
                timeout=timeout if is_stream else None,
                metadata_errors="replace",
            )
        except av.FFmpegError as error:
            raise BrokenVideo(f"it cannot be opened as a video: {error.strerror}") from error
        if not self._container.streams.video:
            self._container.close()
            raise BrokenVideo("it has no video track")
        self._stream = self._container.streams.video[0]
        # What has a length can wait, even when it comes over the network.
        self.is_live = is_camera or (is_stream and not self._container.duration)
        self.rate = float(self._stream.guessed_rate or self._stream.average_rate or 25)
        self._pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        name = "The stream" if is_stream else source
        if self._pixel_aspect != 1:
            warn(
                f"{name} has pixels {self._pixel_aspect:.3g} times as wide as high. Its frames "
                "are scaled as a player shows them, and the answers are in those pixels."
            )
        if Path(source).suffix.lower() in BARE_VIDEO_SUFFIXES:
            warn(f"{name} has no timestamps. Those given are for {self.rate:g} frames a second.")

    def frames(self, stride: int) -> Iterator[Frame]:
        """Closes the source when it ends."""
        matrix, start, seconds = None, None, 0.0
        with self._container:
            for number, picture in enumerate(self._pictures()):
                if turn := picture.side_data.get("DISPLAYMATRIX"):
                    matrix = np.frombuffer(bytes(turn), np.int32)
                seconds = number / self.rate if picture.time is None else picture.time
                start = seconds if start is None else start
                if number % stride == 0:
                    yield Frame(number, seconds - start, picture, matrix, self._pixel_aspect)

    def _pictures(self) -> Iterator[Any]:
        import av

        problem, end, count = None, 0.0, 0
        try:
            for packet in self._container.demux():
                if packet.pts is not None:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not self._stream or not packet.size:
                    continue
                if packet.is_corrupt:
                    problem = "its data is cut short or damaged"
                    break
                for picture in self._whole(packet):
                    count += 1
                    yield picture
            for picture in self._whole(None):
                count += 1
                yield picture
        except (av.FFmpegError, BrokenVideo) as error:
            problem = str(getattr(error, "strerror", error))
        length = (self._container.duration or 0) / av.time_base
        if not problem and end and end < length - _MISSING_SECONDS - 2 / self.rate:
            problem = f"it ends at {end:.1f} s of {length:.1f}"
        if problem or not count:
            raise BrokenVideo(f"it breaks off after {count} frames: {problem or 'it is empty'}")

    def _whole(self, packet: Any) -> Iterator[Any]:
        """A live source heals at its next key frame, so it only loses a damaged picture."""
        import av

        try:
            pictures = self._stream.decode(packet)
        except av.InvalidDataError:
            if not self.is_live:
                raise
            pictures = []
        for picture in pictures:
            if not picture.is_corrupt:
                yield picture
            elif not self.is_live:
                raise BrokenVideo("a frame is damaged")
