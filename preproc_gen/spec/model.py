"""This module defines the spec: preprocessing, a network, any later stages, and their serving."""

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
    """Holds every setting of one pipeline, and the facts that follow from those settings.

    docs/reference/spec.md describes each key. In docstrings, NAME stands for the pipeline's name.
    """

    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    name: ModelName = "letterbox"
    # `generate --new-version` sets this.
    version: Annotated[int, Field(ge=1)] | None = None
    preset: str | None = None
    input: Word[Literal["encoded", "raw", "clip", "volume", "signal"]] = "encoded"
    input_dtype: Word[Literal["uint8", "uint16", "float32"]] = "uint8"
    # The number of channels in the input. None means three: red, green and blue.
    channels: Annotated[int, Field(ge=1, le=1024)] | None = None
    engine: Word[Literal["dali", "python"]] = "dali"
    # The settings that each request gives as input tensors.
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
    # A later stage has a region: which of the earlier boxes it gets, and how they are cut out.
    region: Region | None = None
    # The later stages. Each runs another network on the boxes that an earlier stage found.
    then: tuple["Spec", ...] = ()
    serving: Serving = Serving()
    kubernetes: Kubernetes | None = None

    @property
    def ensemble(self) -> str:
        """Return the name of the ensemble that runs exactly this version."""
        return versioned(self.name, self.version) if self.version else self.name

    @property
    def stem(self) -> str:
        """Return the prefix of the steps' names, such as "yolo_v2" in "yolo_v2_model".

        Version 1 has no suffix, because its steps were written before the pipeline had versions.
        """
        return self.name if self.version == 1 else self.ensemble

    @property
    def decodes_with_dali(self) -> bool:
        """Return whether DALI decodes the upload. With tiles or stages, a Python step does."""
        return self.engine == "dali" and self.input == "encoded" and not self.is_staged

    @property
    def is_staged(self) -> bool:
        """Return whether a network runs on parts of the image: on tiles or on regions."""
        return bool(self.tiles or self.then)

    @property
    def stages(self) -> list["Spec"]:
        """Return this spec, and then its later stages, whose names get `stem` as a prefix."""
        later_stages = [
            stage.model_copy(update={"name": f"{self.stem}_{stage.name}"}) for stage in self.then
        ]
        return [self, *later_stages]

    @property
    def reads_text(self) -> bool:
        """Return whether the pipeline finds lines of text, reads them and returns only those."""
        return self.decoder == "db" and bool(self.then) and self.then[-1].decoder == "ctc"

    @property
    def axes(self) -> int:
        """Return the number of the input's axes besides the batch and the channels."""
        return len(INPUT_KINDS[self.input].axes)

    @property
    def has_pictures(self) -> bool:
        """Return whether the input is an image or a clip, and not a volume or a signal."""
        return INPUT_KINDS[self.input].has_pictures

    @property
    def preprocesses_on_gpu(self) -> bool:
        """Return whether the preprocessing runs on a GPU, which only DALI can do."""
        return self.engine == "dali" and self.serving.device == "gpu"

    @property
    def source_channels(self) -> int:
        """Return the number of channels in the input."""
        return self.channels or 3

    @property
    def tensor_channels(self) -> int:
        """Return the number of channels that the network gets."""
        return 1 if self.tensor.color == "gray" else self.source_channels

    @property
    def takes_photos(self) -> bool:
        """Return whether the input is one 8-bit RGB image."""
        return self.axes == 2 and self.source_channels == 3 and self.input_dtype == "uint8"

    @property
    def gray_formula(self) -> str:
        """Return the library whose formula turns colour into grey."""
        filter_library = "opencv" if self.resize.filter.startswith("opencv") else "pillow"
        return self.tensor.gray_formula or filter_library

    def for_each_channel(self, values: tuple[float, ...]) -> tuple[float, ...]:
        """Repeat a single value once for each channel. Values that differ stay as they are."""
        return values[:1] * self.tensor_channels if len(set(values)) == 1 else values

    @property
    def mean(self) -> tuple[float, ...]:
        """Return the mean of each of the tensor's channels."""
        return self.for_each_channel(self.tensor.mean)

    @property
    def std(self) -> tuple[float, ...]:
        """Return the standard deviation of each of the tensor's channels."""
        return self.for_each_channel(self.tensor.std)

    @property
    def fill(self) -> tuple[float, ...]:
        """Return the padding's value for each channel, in the source's channel order."""
        is_in_grey_levels = (
            self.input_dtype == "uint8" and self.has_pictures and not self.pad.after_normalize
        )
        default = 114.0 if is_in_grey_levels else 0.0
        return self.for_each_channel(self.pad.fill or (default,))

    @property
    def uses_fill(self) -> bool:
        """Return whether any padding has the constant value `fill`, and not copies of pixels."""
        if self.pads and self.pad.border == "constant":
            return True
        pads_depth = self.axes == 3 and (self.pads or bool(self.clip.frames))
        return pads_depth and (self.pad.depth_border or self.pad.border) == "constant"

    @property
    def pads(self) -> bool:
        """Return whether any image can be padded."""
        if self.pad.margins or self.pad.to_square:
            return True
        return self.resize.mode in ("not_larger", "fit_height") and self.pad.sides != "none"

    @property
    def canvas(self) -> tuple[int, int]:
        """Return the output's height and width. Each is -1 if it depends on the request."""
        if self.crop:
            return self.crop.height, self.crop.width
        if "size" in self.per_request:
            return -1, -1
        height = self.resize.height
        width = -1 if self.resize.max_width else self.resize.width
        if self.resize.mode == "stretch":
            margins = self.pad.margins or Margins()
            return height + margins.top + margins.bottom, width + margins.left + margins.right
        if not self.pads or self.pad.margins or self.pad.stride or self.pad.to_square:
            return -1, -1
        # A side that is not padded keeps the length of the resized image.
        if self.pad.axes == "width":
            return -1, width
        if self.pad.axes == "height":
            return height, -1
        return height, width

    @property
    def extent(self) -> tuple[int, ...]:
        """Return the output's shape without the batch and the channels. A dynamic length is -1.

        It is (length,) for a signal, (height, width) for an image, and (depth, height, width) for
        a clip or a volume.
        """
        if self.axes < 3:
            return self.canvas[-self.axes :]
        depth = self.clip.frames
        if self.input == "volume":
            is_fixed = self.resize.mode == "stretch" or -1 not in self.canvas
            depth = self.resize.depth if is_fixed else None
        if not depth:
            return (-1, *self.canvas)
        margins = self.pad.margins or Margins()
        return (margins.front + depth + margins.back, *self.canvas)

    @property
    def normalizes_later(self) -> bool:
        """Return whether the engine outputs a uint8 canvas, which an ONNX graph then normalises."""
        if not self.model or not self.has_uint8_canvas:
            return False
        return bool(self.model.normalize_beside or self.model.fuse)

    @property
    def has_uint8_canvas(self) -> bool:
        """Return whether the tensor can be made by normalising a padded 8-bit RGB image."""
        return self.takes_photos and self.tensor.dtype != "uint8" and not self.pad.after_normalize

    @property
    def decoder(self) -> str | None:
        """Return the decoder that NAME_postprocess applies, if there is one."""
        return self.model.decoder if self.model and self.model.decoder != NO_DECODER else None

    def as_uint8_canvas(self) -> "Spec":
        """Return the same preprocessing without its last step, the normalising."""
        return self.changed("tensor", layout="hwc", dtype="uint8", divide_by=1, mean=(0,), std=(1,))

    def changed(self, section: str, **values: object) -> "Spec":
        """Return a copy with these values in one section. The values are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})
