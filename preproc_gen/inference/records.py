"""This module defines the record that `infer` produces for each photo or video frame."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


def printable(text: str) -> str:
    """Escape the bytes that are not UTF-8, which a file's name may hold."""
    return text.encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Record:
    """Holds the result of one photo or frame, or the reason why it failed."""

    # The photo's path, or the video's path or address.
    source: str
    is_video: bool = False
    # Both are None for a photo, and for the failure of a whole video.
    frame: int | None = None
    timestamp: float | None = None
    # The result as JSON values. It is empty without --json or --output.
    fields: Mapping[str, Any] = field(default_factory=dict)
    # The result as short phrases for the terminal.
    summary: Sequence[str] = ()
    # Whether a limit, such as model.max_detections, cut the result short.
    truncated: bool = False
    error: str | None = None

    @property
    def origin(self) -> dict[str, Any]:
        """Return the JSON fields that say which photo or frame this is."""
        if not self.is_video:
            return {"image": self.source}
        if self.frame is None:
            return {"video": self.source}
        return {"video": self.source, "frame": self.frame, "timestamp": self.timestamp}

    def as_json(self, **leading_fields: str) -> str:
        """Return the record as one line of JSON, which begins with `leading_fields`."""
        outcome = self.fields if self.error is None else {"error": self.error}
        content = {**leading_fields, **self.origin, **outcome}
        return printable(json.dumps(content, ensure_ascii=False, allow_nan=False))

    def as_text(self) -> str:
        """Return the record as one line for the terminal."""
        origin = self.source
        if self.frame is not None:
            origin += f" at {self.timestamp:.3f} s, frame {self.frame}"
        if self.error is not None:
            return printable(f"{origin}: FAILED: {self.error}")
        outcome = "; ".join(self.summary) or "nothing found"
        if self.truncated:
            outcome += " (truncated: a limit cut this result short)"
        return printable(f"{origin}: {outcome}")
