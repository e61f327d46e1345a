"""This module defines a finding: one difference between a model and what was expected of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from preproc_gen.checks.audit.subject import Size, size_text


class Consequence(NamedTuple):
    """Says how serious a cause is, and what it does to the network's results."""

    severity: str
    impact: str


# These are the causes that a finding can have, in the order in which findings are reported.
CAUSES = {
    "channel_order": Consequence("high", "the network sees the wrong colours in every image"),
    "normalization": Consequence("high", "every value is outside what the network was trained on"),
    "resize_rule": Consequence(
        "high", "objects change size or shape, and boxes map back to the wrong place"
    ),
    "padding_sides": Consequence(
        "high", "boxes map back to the wrong place, by up to the padding's width"
    ),
    "exif": Consequence("high", "many phone photos reach the network on their side"),
    "antialias": Consequence(
        "medium", "fine texture and small objects differ whenever an image shrinks"
    ),
    "filter": Consequence("medium", "edges and texture differ in every resized image"),
    "fill": Consequence(
        "medium", "the network sees an unfamiliar border, which affects objects near it"
    ),
    "border": Consequence(
        "medium", "the network sees an unfamiliar border, and may find objects in it"
    ),
    "subpixel_scale": Consequence(
        "low", "content drifts by a fraction of a pixel towards the edges"
    ),
    "size_rounding": Consequence(
        "low", "some sizes come out one pixel off, which rescales their content"
    ),
    "odd_padding_side": Consequence(
        "low", "at about half of all sizes, everything moves by one pixel"
    ),
    "crop_offset": Consequence("low", "at some sizes, everything moves by one pixel"),
    "unexplained": Consequence("unknown", "it fits no known cause, so look at the picture"),
}


@dataclass
class Finding:
    """Holds one difference, with the evidence for it and the way to fix it."""

    cause: str
    summary: str
    # The size of a source image that shows the difference.
    size: Size
    evidence: str
    # The probe that shows the difference, if an ordinary image of that size would not.
    image: np.ndarray | bytes | None = field(default=None, repr=False)
    fix: str = ""
    # The path of the comparison picture, once one has been saved.
    picture: str | None = None

    def as_json(self) -> dict[str, object]:
        """Return the finding for --json, in which the fix has the key `cure`."""
        severity, impact = CAUSES[self.cause]
        return {
            "cause": self.cause,
            "summary": self.summary,
            "size": {"width": self.size[1], "height": self.size[0]},
            "evidence": self.evidence,
            "severity": severity,
            "impact": impact,
            "cure": self.fix,
            "picture": self.picture,
        }

    def as_text(self) -> str:
        """Return the finding as a paragraph for the terminal."""
        severity, impact = CAUSES[self.cause]
        lines = [
            f"{self.cause}: {self.summary}.",
            f"  Evidence at {size_text(self.size)}: {self.evidence}.",
            f"  Severity {severity}: {impact}.",
            f"  Fix: {self.fix}.",
        ]
        if self.picture:
            lines.append(f"  Picture: {self.picture}")
        return "\n".join(lines)
