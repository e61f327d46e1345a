"""The spec: a stage's preprocessing and network, any later stages, and how they are served."""

from typing import Annotated, Literal

from pydantic import Field

from preproc_gen.protocol.tensors import INPUT_KINDS, versioned
from preproc_gen.spec.fields import ModelName, Section, Several, Word
from preproc_gen.spec.kubernetes import Kubernetes
from preproc_gen.spec.network import NO_DECODER, Network
from preproc_gen.spec.preprocess import Clip, Crop, Decode, Limits, Margins, Pad, Resize, Tensor
from preproc_gen.spec.serving import Serving
from preproc_gen.spec.stages import Region, Tiles

# The format of the specs and manifests that this release writes. See migrations.py.
FORMAT = 3


class Spec(Section):
    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    name: ModelName = "letterbox"
    # Set by `generate --new-version`.
    version: Annotated[int, Field(ge=1)] | None = None
    preset: str | None = None
    input: Word[Literal["encoded", "raw", "clip", "volume", "signal"]] = "encoded"
    input_dtype: Word[Literal["uint8", "uint16", "float32"]] = "uint8"
    # None is red, green and blue.
    channels: Annotated[int, Field(ge=1, le=1024)] | None = None
    engine: Word[Literal["dali", "python"]] = "dali"
    per_request: Several[Word[Literal["fill", "size"]]] = ()
    limits: Limits = Limits()
    decode: Decode = Decode()
    clip: Clip = Clip()
    resize: Resize = Resize()
    crop: Crop | None = None
    pad: Pad = Pad()
    tensor: Tensor = Tensor()
    model: Network | None = None
    tiles: Tiles | None = None
    # Of a later stage: which of the earlier boxes it is shown, and how.
    region: Region | None = None
    then: tuple["Spec", ...] = ()
    serving: Serving = Serving()
    kubernetes: Kubernetes | None = None

    @property
    def ensemble(self) -> str:
        """The model that runs this very version."""
        return versioned(self.name, self.version) if self.version else self.name

    @property
    def stem(self) -> str:
        """What the names of its steps begin with. The first version's never change."""
        return self.name if self.version == 1 else self.ensemble

    @property
    def is_staged(self) -> bool:
        """Whether its networks are shown parts of the image."""
        return bool(self.tiles or self.then)

    @property
    def stages(self) -> list["Spec"]:
        """Itself and each later stage, the latter under the name that its models begin with."""
        later = (each.model_copy(update={"name": f"{self.stem}_{each.name}"}) for each in self.then)
        return [self, *later]

    @property
    def reads_text(self) -> bool:
        """Whether the lines that it finds and reads are the whole answer."""
        return self.decoder == "db" and bool(self.then) and self.then[-1].decoder == "ctc"

    @property
    def axes(self) -> int:
        """Beside the batch and the channels."""
        return len(INPUT_KINDS[self.input].axes)

    @property
    def has_pictures(self) -> bool:
        return INPUT_KINDS[self.input].has_pictures

    @property
    def preprocesses_on_gpu(self) -> bool:
        return (self.engine, self.serving.device) == ("dali", "gpu")

    @property
    def source_channels(self) -> int:
        return self.channels or 3

    @property
    def tensor_channels(self) -> int:
        return 1 if self.tensor.color == "gray" else self.source_channels

    @property
    def takes_photos(self) -> bool:
        """Whether its input is one RGB still of 8 bits."""
        return (self.axes, self.source_channels, self.input_dtype) == (2, 3, "uint8")

    @property
    def gray_formula(self) -> str:
        by_filter = "opencv" if self.resize.filter.startswith("opencv") else "pillow"
        return self.tensor.gray_formula or by_filter

    def for_each_channel(self, values: tuple[float, ...]) -> tuple[float, ...]:
        return values[:1] * self.tensor_channels if len(set(values)) == 1 else values

    @property
    def mean(self) -> tuple[float, ...]:
        return self.for_each_channel(self.tensor.mean)

    @property
    def std(self) -> tuple[float, ...]:
        return self.for_each_channel(self.tensor.std)

    @property
    def fill(self) -> tuple[float, ...]:
        """In the source's order of channels."""
        plain = self.input_dtype == "uint8" and self.has_pictures
        grey = 114.0 if plain and not self.pad.after_normalize else 0.0
        return self.for_each_channel(self.pad.fill or (grey,))

    @property
    def fills(self) -> bool:
        """Whether any border is a constant."""
        in_depth = self.axes == 3 and (self.pads or bool(self.clip.frames))
        return (self.pads and self.pad.border == "constant") or (
            in_depth and (self.pad.depth_border or self.pad.border) == "constant"
        )

    @property
    def pads(self) -> bool:
        """Whether any image can get a border."""
        if self.pad.margins:
            return True
        return self.resize.mode in ("not_larger", "fit_height") and self.pad.sides != "none"

    @property
    def canvas(self) -> tuple[int, int]:
        """The output's height and width, each -1 where it depends on the request."""
        if self.crop:
            return self.crop.height, self.crop.width
        height, width = self.resize.height, -1 if self.resize.max_width else self.resize.width
        if "size" in self.per_request:
            return -1, -1
        if self.resize.mode == "stretch":
            margins = self.pad.margins or Margins()
            return height + margins.top + margins.bottom, width + margins.left + margins.right
        if not self.pads or self.pad.margins or self.pad.stride:
            return -1, -1
        return (
            -1 if self.pad.axes == "width" else height,
            -1 if self.pad.axes == "height" else width,
        )

    @property
    def extent(self) -> tuple[int, ...]:
        """The output's length along each of its `axes`, or -1."""
        if self.axes < 3:
            return self.canvas[-self.axes :]
        margins = self.pad.margins or Margins()
        depth = self.clip.frames
        if self.input == "volume":
            fixed = self.resize.mode == "stretch" or -1 not in self.canvas
            depth = self.resize.depth if fixed else None
        return (depth + margins.front + margins.back if depth else -1, *self.canvas)

    @property
    def normalizes_later(self) -> bool:
        """Whether the engine hands the network's side a uint8 canvas, to be normalised there."""
        network = self.model
        return bool(
            network and (network.normalize_beside or network.fuse) and self.has_uint8_canvas
        )

    @property
    def has_uint8_canvas(self) -> bool:
        """Whether the tensor is made of an 8-bit canvas by normalising alone."""
        return self.takes_photos and self.tensor.dtype != "uint8" and not self.pad.after_normalize

    @property
    def decoder(self) -> str | None:
        """The decoder that NAME_postprocess applies, if there is one."""
        return self.model.decoder if self.model and self.model.decoder != NO_DECODER else None

    def as_uint8_canvas(self) -> "Spec":
        """The same preprocessing, as far as the padded canvas."""
        return self.changed("tensor", layout="hwc", dtype="uint8", divide_by=1, mean=(0,), std=(1,))

    def changed(self, section: str, **values: object) -> "Spec":
        """A copy with these values in one section. They are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})
