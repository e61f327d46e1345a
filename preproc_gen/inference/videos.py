"""Each frame's result, as a line and in a video."""

import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.client import Client, ImageError, Latest
from preproc_gen.client.client import pipeline_of, results_of
from preproc_gen.inference.formats import as_json, kind_named
from preproc_gen.inference.options import InferOptions
from preproc_gen.inference.output import lines
from preproc_gen.inference.output.pictures import checked_font
from preproc_gen.inference.video.reading import BrokenVideo, Frame, Video
from preproc_gen.protocol.errors import InputError
from preproc_gen.spec.files import real_path

_USUAL_CLIP, _FRAME = 16, "frame"


def drawn_path(source: str, folder: Path) -> Path:
    if folder.suffix.lower() == ".mp4":
        return folder
    stem = "stream" if "://" in source else Path(source).stem
    return folder / f"{stem}.mp4"


def check_videos(sources: list[str], asked: InferOptions) -> None:
    if sources and (asked.coco or asked.npy):
        raise InputError("--coco and --npy are for photos. For a video, use --json.")
    targets = [real_path(drawn_path(source, asked.draw)) for source in sources if asked.draw]
    if len(set(targets)) < len(targets) or set(targets) & {
        real_path(Path(each)) for each in sources
    }:
        raise InputError(
            f"--draw {asked.draw} would replace a video, or draw two into one file. Choose "
            "another folder, or give one video at a time."
        )


def _until_a_break(frames: Iterable[Frame], breaks: list[BrokenVideo]) -> Iterator[Frame]:
    try:
        yield from frames
    except BrokenVideo as error:
        breaks.append(error)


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


def _failure(
    name: str, place: dict[str, Any], reason: object, asked: InferOptions
) -> tuple[str, str]:
    line = lines.of_frame(
        name, place | {"error": str(reason)}, [f"FAILED: {reason}"], asked.as_json
    )
    return line, f"{name}{f', frame {place[_FRAME]}' if place else ''}: {reason}"


def infer_video(
    client: Client, source: str, asked: InferOptions, stride: int, timeout: float
) -> Generator[tuple[str, str | None], None, None]:
    """Each frame's line and, if it failed, why. A clip pipeline answers for runs of frames."""
    contract = pipeline_of(client).contract
    kind, is_clip = kind_named(contract.result), contract.input == "clip"
    asked.check(kind, contract)
    takes_frames = contract.input in ("encoded", "raw", "clip")
    if not takes_frames or (contract.channels, contract.input_dtype) != (3, "uint8"):
        raise InputError(f"'{contract.name}' does not take RGB frames of 8 bits, as a video has.")
    # A camera's address often holds its password.
    name, font = re.sub(r"(?<=://)[^/]*@", "", source), checked_font(asked.font)
    breaks: list[BrokenVideo] = []
    in_flight: deque[tuple[Frame, np.ndarray]] = deque()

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
            yield _failure(name, {}, error, asked)
            return
        groups = _groups(
            _until_a_break(video.frames(stride), breaks),
            (contract.frames or _USUAL_CLIP) if is_clip else 1,
        )
        feed: Any = _Live(groups, samples) if video.is_live else samples(groups)
        writer = None
        if asked.draw:
            from preproc_gen.inference.video.writing import VideoWriter

            writer = stack.enter_context(
                VideoWriter(drawn_path(source, asked.draw), video.rate / stride)
            )
        for result in results_of(client, partial(kind.job, options=asked.options(kind)), feed):
            frame, rgb = in_flight.popleft()
            place = {_FRAME: frame.number, "timestamp": round(frame.seconds, 6)}
            if isinstance(result, ImageError):
                yield _failure(name, place, result.reason, asked)
                continue
            if writer:
                writer.add(np.asarray(kind.draw(rgb, result, font)), frame.seconds)
            answer = as_json(kind, result, pipeline_of(client).contract) if asked.as_json else {}
            yield lines.of_frame(name, place | answer, kind.as_text(result), asked.as_json), None
    for problem in breaks:
        yield _failure(name, {}, problem, asked)
