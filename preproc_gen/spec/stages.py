"""What a network is shown besides the whole image: tiles of it, or an earlier stage's regions."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from preproc_gen.spec.fields import Fraction, ModelName, Section, Several, Word

# Top-down pose models are trained on a box that is 1.25 times as large.
_POSE_MARGIN = 0.125


class Tiles(Section):
    size: Annotated[int, Field(ge=32, le=16384)]
    overlap: Annotated[float, Field(ge=0, le=0.9)] = 0.2
    larger: bool = True
    max_tiles: Annotated[int, Field(ge=1, le=100_000)] = 512


class Region(Section):
    after: ModelName | None = None
    classes: Several[Annotated[str, BeforeValidator(str)]] | None = None
    cut: Word[Literal["box", "centered", "aligned", "quad"]] = "box"
    margin: Annotated[float, Field(ge=0, le=10)] | None = None
    max_regions: Annotated[int, Field(ge=1, le=100_000)] = 300
    template: Annotated[Several[float], Field(min_length=10, max_length=10)] | None = None
    upside_down: Fraction | None = None

    @property
    def growth(self) -> float:
        """The margin, or the one that is usual for this cut."""
        usual = _POSE_MARGIN if self.cut == "centered" else 0.0
        return usual if self.margin is None else self.margin
