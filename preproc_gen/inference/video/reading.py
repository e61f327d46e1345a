"""This module reads upright RGB frames, with their times, from files, cameras and streams."""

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
# By default, FFmpeg analyses a stream for five seconds before it gives the first frame.
_STREAM_OPTIONS = {"rtsp_transport": "tcp", "analyzeduration": "500000"}
# A whole video may end this much before its stated duration, because containers round it.
_DURATION_TOLERANCE_SECONDS = 0.25
_DEFAULT_FRAME_RATE = 25


class BrokenVideo(Exception):
    """A video cannot be opened, or is damaged after the frames that were read."""


def is_video_file(source: str) -> bool:
    """Return whether a name on the command line is a video file, judging by its extension."""
    path = Path(source)
    return not _STREAM.match(source) and path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def is_video(source: str) -> bool:
    """Return whether a name on the command line is a video file, a camera or a stream."""
    return bool(_CAMERA.fullmatch(source) or _STREAM.match(source)) or is_video_file(source)


def without_password(source: str) -> str:
    """Remove the user name and password that a camera's address often holds."""
    return re.sub(r"(?<=://)[^/]*@", "", source)


@dataclass(frozen=True)
class Frame:
    """Holds one decoded frame. It becomes RGB only on request, so a dropped frame costs less."""

    number: int
    seconds: float
    av_frame: Any
    # FFmpeg's 3x3 matrix, flattened, that says how a player turns or mirrors the frame.
    display_matrix: np.ndarray | None
    # A pixel's width divided by its height.
    pixel_aspect: float = 1

    def rgb(self) -> np.ndarray:
        """Return the pixels as a player shows them: upright, and with square pixels."""
        width = max(round(self.av_frame.width * self.pixel_aspect), 1)
        pixels = self.av_frame.to_ndarray(format="rgb24", width=width)
        if self.display_matrix is None:
            return pixels
        # A player shows the point (x, y) at (a x + c y, b x + d y).
        a, b, _, c, d = self.display_matrix[:5].tolist()
        horizontal, vertical = a, d
        is_quarter_turn = abs(a) < abs(b)
        if is_quarter_turn:
            pixels = pixels.transpose(1, 0, 2)
            horizontal, vertical = c, b
        if horizontal < 0:
            pixels = pixels[:, ::-1]
        if vertical < 0:
            pixels = pixels[::-1]
        return np.ascontiguousarray(pixels)


class Video:
    """Holds an open video file, camera or stream. Opening raises BrokenVideo if it fails."""

    def __init__(self, source: str, timeout: float) -> None:
        import av

        is_camera, is_stream = bool(_CAMERA.fullmatch(source)), bool(_STREAM.match(source))
        try:
            self._container: Any = av.open(
                source if is_stream else str(Path(source).absolute()),
                format="v4l2" if is_camera else None,
                options=dict(_STREAM_OPTIONS) if is_stream else {},
                timeout=timeout if is_stream else None,
                metadata_errors="replace",
            )
        except av.FFmpegError as error:
            raise BrokenVideo(f"it cannot be opened as a video: {error.strerror}") from error
        if not self._container.streams.video:
            self._container.close()
            raise BrokenVideo("it has no video track")
        self._stream = self._container.streams.video[0]
        # A source with a duration is a recording, even over the network, so no frame is dropped.
        self.is_live = is_camera or (is_stream and not self._container.duration)
        self.rate = float(
            self._stream.guessed_rate or self._stream.average_rate or _DEFAULT_FRAME_RATE
        )
        self._pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        # A stream's address may hold a password, so warnings leave it out.
        name = "The stream" if is_stream else source
        if self._pixel_aspect != 1:
            warn(
                f"{name} has pixels {self._pixel_aspect:.3g} times as wide as high. Its frames "
                "are scaled as a player shows them, and the results refer to the scaled frames."
            )
        if Path(source).suffix.lower() in BARE_VIDEO_SUFFIXES:
            warn(
                f"{name} has no timestamps, so they are computed for {self.rate:g} frames a "
                "second. If that is not its real rate, use the frame numbers instead."
            )

    def frames(self, stride: int) -> Iterator[Frame]:
        """Yield every `stride`-th frame, and close the source at the end.

        Raises:
            BrokenVideo: The video is empty, damaged or shorter than its container says.
        """
        display_matrix, start = None, None
        with self._container:
            for number, av_frame in enumerate(self._decode_all()):
                if side_data := av_frame.side_data.get("DISPLAYMATRIX"):
                    display_matrix = np.frombuffer(bytes(side_data), np.int32)
                seconds = number / self.rate if av_frame.time is None else av_frame.time
                if start is None:
                    start = seconds
                if number % stride == 0:
                    yield Frame(
                        number, seconds - start, av_frame, display_matrix, self._pixel_aspect
                    )

    def _decode_all(self) -> Iterator[Any]:
        """Yield every frame, and then raise BrokenVideo if the video was not whole."""
        import av

        problem, end_seconds, count = None, 0.0, 0
        try:
            for packet in self._container.demux():
                if packet.pts is not None:
                    packet_end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    end_seconds = max(end_seconds, float(packet_end))
                if packet.stream is not self._stream or not packet.size:
                    continue
                if packet.is_corrupt:
                    problem = "its data is cut short or damaged"
                    break
                for av_frame in self._decode(packet):
                    count += 1
                    yield av_frame
            # Decoding None flushes the frames that the decoder still holds.
            for av_frame in self._decode(None):
                count += 1
                yield av_frame
        except (av.FFmpegError, BrokenVideo) as error:
            problem = str(getattr(error, "strerror", error))
        duration = (self._container.duration or 0) / av.time_base
        two_frames_seconds = 2 / self.rate
        tolerance = _DURATION_TOLERANCE_SECONDS + two_frames_seconds
        if not problem and 0 < end_seconds < duration - tolerance:
            problem = f"it ends at {end_seconds:.1f} s of {duration:.1f}"
        if problem or not count:
            raise BrokenVideo(f"it breaks off after {count} frames: {problem or 'it is empty'}")

    def _decode(self, packet: Any) -> Iterator[Any]:
        """Yield a packet's frames. A live source skips damaged ones, since it soon recovers."""
        import av

        try:
            av_frames = self._stream.decode(packet)
        except av.InvalidDataError:
            if not self.is_live:
                raise
            av_frames = []
        for av_frame in av_frames:
            if not av_frame.is_corrupt:
                yield av_frame
            elif not self.is_live:
                raise BrokenVideo("a frame is damaged")
