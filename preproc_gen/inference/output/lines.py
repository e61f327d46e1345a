"""One line for each image, as text or as JSON."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from preproc_gen.client import Classification, Detections, Text


def _printable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def as_json(file: Path, content: Mapping[str, Any]) -> str:
    return _printable(
        json.dumps({"image": str(file), **content}, ensure_ascii=False, allow_nan=False)
    )


def as_text(file: Path, parts: Sequence[str]) -> str:
    return _printable(f"{file}: {'; '.join(parts) or 'nothing found'}")


def failure(file: Path, reason: str, in_json: bool) -> str:
    return as_json(file, {"error": reason}) if in_json else as_text(file, [f"FAILED: {reason}"])


def of_frame(video: str, content: Mapping[str, Any], parts: Sequence[str], in_json: bool) -> str:
    """`content` begins with the frame and its timestamp, unless the whole video failed."""
    if in_json:
        line = json.dumps({"video": video, **content}, ensure_ascii=False, allow_nan=False)
    else:
        place = (
            " at {timestamp:.3f} s, frame {frame}".format_map(content) if "frame" in content else ""
        )
        line = f"{video}{place}: {'; '.join(parts) or 'nothing found'}"
    return _printable(line)


def caption(found: Detections, index: int) -> str:
    """A box's class, with what later stages have called it or read in it."""
    words = []
    for answers in found.stages.values():
        if isinstance(answer := answers[index], Classification):
            words.append(answer.labels[0])
        elif isinstance(answer, Text):
            words += answer.texts
    return f"{found.labels[index]}: {', '.join(words)}" if words else found.labels[index]
