"""Each frame's result, as a line and in a video."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.answers.registry import head_named
from preproc_gen.client import Client, ImageError, Latest
from preproc_gen.client.client import pipeline_of
from preproc_gen.errors import InputError
from preproc_gen.files import real_path
from preproc_gen.inference.options import Wishes
from preproc_gen.output import lines
from preproc_gen.output.pictures import checked_font
from preproc_gen.video.reading import BrokenVideo, Frame, Video

_USUAL_CLIP, _FRAME = 16, "frame"


def drawn_path(source: str, folder: Path) -> Path:
    if folder.suffix.lower() == ".mp4":
        return folder
    stem = "stream" if "://" in source else Path(source).stem
    return folder / f"{stem}.mp4"


def check_videos(sources: list[str], wishes: Wishes) -> None:
    if sources and (wishes.coco or wishes.npy):
        raise InputError("--coco and --npy are for photos. For a video, use --json.")
    targets = [real_path(drawn_path(source, wishes.draw)) for source in sources if wishes.draw]
    if len(set(targets)) < len(targets) or set(targets) & {
        real_path(Path(each)) for each in sources
    }:
        raise InputError(
            f"--draw {wishes.draw} would replace a video, or draw two into one file. Choose "
            "another folder, or give one video at a time."
        )


def _groups(frames: Iterable[Frame], size: int) -> Iterator[tuple[Frame, ...]]:
    group: tuple[Frame, ...] = ()
    for frame in frames:
        group += (frame,)
        if len(group) == size:
            yield group
            group = ()
    if group:
        yield group


class _Live(Latest):
    """Frames become pixels only once they are chosen."""

    def __init__(self, groups: Iterable, samples: Callable[[Iterable], Iterator]) -> None:
        super().__init__(groups)
        self._samples = samples

    def __iter__(self) -> Iterator:
        return self._samples(super().__iter__())


def _failure(name: str, place: dict[str, Any], reason: object, wishes: Wishes) -> tuple[str, str]:
    line = lines.of_frame(
        name, place | {"error": str(reason)}, [f"FAILED: {reason}"], wishes.as_json
    )
    return line, f"{name}{f', frame {place[_FRAME]}' if place else ''}: {reason}"


def infer_video(
    client: Client, source: str, wishes: Wishes, stride: int, timeout: float
) -> Iterator[tuple[str, str | None]]:
    """Each frame's line and, if it failed, why. A clip pipeline answers for runs of frames."""
    contract = pipeline_of(client).contract
    head, is_clip = head_named(contract.result), contract.input == "clip"
    wishes.check(head, contract)
    takes_frames = contract.input in ("encoded", "raw", "clip")
    if not takes_frames or (contract.channels, contract.input_dtype) != (3, "uint8"):
        raise InputError(f"'{contract.name}' does not take RGB frames of 8 bits, as a video has.")
    # A camera's address often holds its password.
    name, font = re.sub(r"(?<=://)[^/]*@", "", source), checked_font(wishes.font)
    breaks: list[BrokenVideo] = []
    in_flight: deque[tuple[Frame, np.ndarray]] = deque()

    def until_a_break(video: Video) -> Iterator[Frame]:
        try:
            yield from video.frames(stride)
        except BrokenVideo as error:
            breaks.append(error)

    def samples(groups: Iterable[tuple[Frame, ...]]) -> Iterator[np.ndarray]:
        for group in groups:
            pixels = [frame.rgb() for frame in group]
            in_flight.append((group[0], pixels[0]))
            # A stream may change its size in the middle of a clip.
            same = [each for each in pixels if each.shape == pixels[0].shape]
            yield np.stack(same) if is_clip else pixels[0]

    with ExitStack() as stack:
        try:
            video = Video(source, timeout)
        except BrokenVideo as error:
            yield _failure(name, {}, error, wishes)
            return
        groups = _groups(until_a_break(video), (contract.frames or _USUAL_CLIP) if is_clip else 1)
        feed: Any = _Live(groups, samples) if video.is_live else samples(groups)
        writer = None
        if wishes.draw:
            from preproc_gen.video.writing import VideoWriter

            writer = stack.enter_context(
                VideoWriter(drawn_path(source, wishes.draw), video.rate / stride)
            )
        for result in head.results(client, feed, wishes.options(head)):
            frame, rgb = in_flight.popleft()
            place = {_FRAME: frame.number, "timestamp": round(frame.seconds, 6)}
            if isinstance(result, ImageError):
                yield _failure(name, place, result.reason, wishes)
                continue
            if writer:
                writer.add(np.asarray(head.draw(rgb, result, font)), frame.seconds)
            answer = head.as_json(result) if wishes.as_json else {}
            yield lines.of_frame(name, place | answer, head.as_text(result), wishes.as_json), None
    for problem in breaks:
        yield _failure(name, {}, problem, wishes)
