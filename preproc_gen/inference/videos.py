"""This module runs the frames of a video through a pipeline, and draws the results in a video."""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.client import Client, ImageError, Latest
from preproc_gen.client.client import pipeline_of, results_of
from preproc_gen.inference.formats import format_named
from preproc_gen.inference.options import InferOptions
from preproc_gen.inference.records import Record
from preproc_gen.inference.video.reading import (
    BrokenVideo,
    Frame,
    Video,
    is_video_file,
    without_password,
)
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import InputError
from preproc_gen.spec.files import real_path

# The number of frames in a clip, where the pipeline does not fix it.
_DEFAULT_CLIP_LENGTH = 16

# The frames that are sent together: a single frame, or all the frames of a clip.
FrameGroup = Sequence[Frame]


def drawn_video_path(source: str, draw: Path) -> Path:
    """Return where `--draw` saves a video. The flag names a folder, or the .mp4 file itself."""
    if draw.suffix.lower() == ".mp4":
        return draw
    stem = "stream" if "://" in source else Path(source).stem
    return draw / f"{stem}.mp4"


def check_videos(sources: Sequence[str], options: InferOptions) -> None:
    """Refuse flags that do not apply to these videos, or that would overwrite one."""
    if sources and (options.coco or options.npy):
        raise InputError("--coco and --npy are for photos. For a video, use --output or --json.")
    if options.resume and not all(map(is_video_file, sources)):
        raise InputError(
            "--resume can continue a video file, but not a camera or a stream. Leave it out, and "
            "choose another name for --output."
        )
    if not options.draw:
        return
    targets = {real_path(drawn_video_path(source, options.draw)) for source in sources}
    if targets & {real_path(Path(source)) for source in sources}:
        raise InputError(f"--draw {options.draw} would replace a video. Choose another folder.")
    if len(targets) < len(sources):
        raise InputError(
            f"--draw {options.draw} would draw two videos into one file. Give one video at a time, "
            "each with a folder of its own."
        )


def _check_takes_frames(contract: Contract) -> None:
    takes_frames = contract.input in ("encoded", "raw", "clip")
    if not takes_frames or (contract.channels, contract.input_dtype) != (3, "uint8"):
        raise InputError(
            f"A video has 8-bit RGB frames, but '{contract.name}' takes {contract.input} input "
            f"with {contract.channels} channels of {contract.input_dtype}. Use another pipeline."
        )


def _until_broken(frames: Iterable[Frame], errors: list[BrokenVideo]) -> Iterator[Frame]:
    """Yield frames until the video breaks, and then append the error to `errors`.

    Raising the error here would lose the results of the frames that are still in flight.
    """
    try:
        yield from frames
    except BrokenVideo as error:
        errors.append(error)


def _groups(frames: Iterator[Frame], size: int) -> Iterator[FrameGroup]:
    while group := list(islice(frames, size)):
        yield group


class _LatestGroups(Latest):
    """Drops stale groups as `Latest` does, and converts only the remaining ones to pixels.

    It is a subclass, because the client checks for `Latest` to recognise a live source.
    """

    def __init__(
        self, groups: Iterable[FrameGroup], to_pixels: Callable[[FrameGroup], np.ndarray]
    ) -> None:
        super().__init__(groups)
        self._to_pixels = to_pixels

    def __iter__(self) -> Iterator:
        return (self._to_pixels(group) for group in super().__iter__())


def infer_video(
    client: Client,
    source: str,
    options: InferOptions,
    timeout: float,
    finished_frames: Collection[int | None] = (),
) -> Generator[Record, None, None]:
    """Yield a record for each frame, or for each clip if the pipeline takes clips.

    The frames in `finished_frames` get no record. They are not sent either, unless `--draw` needs
    their results. A broken video ends with a record of its error.
    """
    contract = pipeline_of(client).contract
    result_format, takes_clips = format_named(contract.result), contract.input == "clip"
    _check_takes_frames(contract)
    name = without_password(source)
    try:
        video = Video(source, timeout)
    except BrokenVideo as error:
        yield Record(name, is_video=True, error=str(error))
        return

    # This holds the first frame of each group that was sent, with its pixels for drawing. Results
    # come back in order, so each belongs to the oldest entry.
    in_flight: deque[tuple[Frame, np.ndarray]] = deque()

    def to_pixels(group: FrameGroup) -> np.ndarray:
        images = [frame.rgb() for frame in group]
        in_flight.append((group[0], images[0]))
        if not takes_clips:
            return images[0]
        # A stream may change its size in the middle of a clip.
        return np.stack([image for image in images if image.shape == images[0].shape])

    errors: list[BrokenVideo] = []
    group_size = (contract.frames or _DEFAULT_CLIP_LENGTH) if takes_clips else 1
    groups = _groups(_until_broken(video.frames(options.stride), errors), group_size)
    if not options.draw:
        groups = (group for group in groups if group[0].number not in finished_frames)
    inputs = _LatestGroups(groups, to_pixels) if video.is_live else map(to_pixels, groups)
    request_options = options.request_options()
    with ExitStack() as stack:
        writer = None
        if options.draw:
            from preproc_gen.inference.output.pictures import checked_font
            from preproc_gen.inference.video.writing import VideoWriter

            font, path = checked_font(options.font), drawn_video_path(source, options.draw)
            writer = stack.enter_context(VideoWriter(path, video.rate / options.stride))
        results = results_of(
            client, lambda served: served.job_for(result_format.name, request_options), inputs
        )
        for result in results:
            frame, rgb = in_flight.popleft()
            if isinstance(result, ImageError):
                outcome: dict[str, Any] = {"error": result.reason}
            else:
                outcome = options.record_attributes(result_format, result)
                if writer:
                    writer.add(np.asarray(result_format.draw(rgb, result, font)), frame.seconds)
            if frame.number not in finished_frames:
                timestamp = round(frame.seconds, 6)
                yield Record(
                    name, is_video=True, frame=frame.number, timestamp=timestamp, **outcome
                )
    yield from (Record(name, is_video=True, error=str(problem)) for problem in errors)
