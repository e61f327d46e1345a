"""This module defines the spec's `tiles` and `region` sections.

They describe the parts of a photo that a network receives in place of the whole photo.
"""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from preproc_gen.spec.fields import Fraction, ModelName, Section, Several, Word

# Top-down pose models are trained on a box that is 1.25 times as large as the detection, which
# is this margin on each side.
_POSE_MARGIN = 0.125


class Tiles(Section):
    """Describes the overlapping tiles on which the first network runs."""

    size: Annotated[int, Field(ge=32, le=16384)]
    overlap: Annotated[float, Field(ge=0, le=0.9)] = 0.2
    # Whether tiles of twice the size, four times the size and so on are added.
    larger: bool = True
    max_tiles: Annotated[int, Field(ge=1, le=100_000)] = 512
    # Whether the tiles grow with the photo's short side, so that an ordinary page is one tile.
    pages: bool = False


class Region(Section):
    """Describes which boxes of an earlier stage a later stage receives, and how they are cut."""

    # The name of that earlier stage. None means the first network.
    after: ModelName | None = None
    # The names or numbers of the classes whose boxes are used. None means all.
    classes: Several[Annotated[str, BeforeValidator(str)]] | None = None
    cut: Word[Literal["box", "centered", "aligned", "quad"]] = "box"
    # The space that is added on each side, as a fraction of the box's width or height.
    margin: Annotated[float, Field(ge=0, le=10)] | None = None
    # Unless the user sets this, `generate` replaces it with the detector's `max_detections`.
    max_regions: Annotated[int, Field(ge=1, le=100_000)] = 300
    # For "aligned": the x and y of a face's five points in the network's input.
    template: Annotated[Several[float], Field(min_length=10, max_length=10)] | None = None
    # A region is turned by 180 degrees if the classifier in `after` scores class 1 above this.
    upside_down: Fraction | None = None

    @property
    def effective_margin(self) -> float:
        """Return `margin`, or the usual margin for this kind of cut if it is not set."""
        if self.margin is not None:
            return self.margin
        return _POSE_MARGIN if self.cut == "centered" else 0.0
