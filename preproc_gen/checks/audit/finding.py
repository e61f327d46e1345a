"""One difference between a model and what was expected of it."""

from dataclasses import dataclass, field

import numpy as np

from preproc_gen.checks.audit.subject import Size, size_text

# Each cause, with its severity and how it matters.
CAUSES = {
    "channel_order": ("high", "the network sees the wrong colours in every image"),
    "normalization": ("high", "every value is outside what the network was trained on"),
    "resize_rule": ("high", "objects change size or shape, and boxes map back to the wrong place"),
    "padding_sides": ("high", "boxes map back to the wrong place, by up to the padding's width"),
    "exif": ("high", "many phone photos reach the network on their side"),
    "antialias": ("medium", "fine texture and small objects differ whenever an image shrinks"),
    "filter": ("medium", "edges and texture differ in every resized image"),
    "fill": ("medium", "the network sees an unfamiliar border, most of all beside edge objects"),
    "border": ("medium", "the network sees an unfamiliar border, and may find objects in it"),
    "subpixel_scale": ("low", "content drifts by a fraction of a pixel towards the edges"),
    "size_rounding": ("low", "some sizes come out one pixel off, which rescales their content"),
    "odd_padding_side": ("low", "at about half of all sizes, everything moves by one pixel"),
    "crop_offset": ("low", "at some sizes, everything moves by one pixel"),
    "unexplained": ("unknown", "it fits no known cause, so look at the picture"),
}


@dataclass
class Finding:
    cause: str
    summary: str
    # The source height and width at which it shows.
    size: Size
    evidence: str
    cure: str
    # The probe that shows it, where no other image would.
    image: np.ndarray | bytes | None = field(default=None, repr=False)
    picture: str | None = None

    def as_json(self) -> dict[str, object]:
        severity, impact = CAUSES[self.cause]
        return {
            "cause": self.cause,
            "summary": self.summary,
            "size": {"width": self.size[1], "height": self.size[0]},
            "evidence": self.evidence,
            "severity": severity,
            "impact": impact,
            "cure": self.cure,
            "picture": self.picture,
        }

    def as_text(self) -> str:
        severity, impact = CAUSES[self.cause]
        lines = [
            f"{self.cause}: {self.summary} ({size_text(self.size)}: {self.evidence}).",
            f"  Severity {severity}: {impact}.",
            f"  Cure: {self.cure}.",
        ]
        return "\n".join(lines + ([f"  Picture: {self.picture}"] if self.picture else []))
