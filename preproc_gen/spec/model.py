"""The spec. Stages run in a fixed order: decode, resize, crop, pad, normalise."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from model_repo_templates.postprocess import decoder_names
from preproc_gen.spec.fields import (
    Fraction,
    HyphenatedWord,
    KubernetesName,
    Margin,
    ModelName,
    Pair,
    PerChannel,
    Positive,
    Section,
    Several,
    Side,
    Word,
)
from preproc_gen.spec.targets import DEFAULT_TAG, Tag
from preproc_gen.tensors import SPEC_FORMAT

Filter = Literal[
    "opencv_linear", "opencv_cubic", "pillow_bilinear", "pillow_bicubic", "pillow12_bicubic"
]
Border = Literal["constant", "reflect", "symmetric", "replicate", "circular"]
ElementType = Literal[
    "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"
]


NO_DECODER = "none"


def _known_decoder(name: str) -> str:
    if name not in (names := [*decoder_names(), NO_DECODER]):
        raise ValueError(f"it must be one of {', '.join(names)}")
    return name


DecoderName = Annotated[str, AfterValidator(_known_decoder)]


class Decode(Section):
    exif_orientation: bool = True


class Limits(Section):
    megapixels: Annotated[float, Field(gt=0, le=700)] = 120
    megabytes: Annotated[float, Field(gt=0, le=2000)] = 128
    request_size: Side = 4096
    # None follows the other settings; see spec/limits.py.
    output_megapixels: Annotated[float, Field(gt=0, le=2000)] | None = None
    batch_megapixels: Annotated[float, Field(gt=0, le=1_000_000)] | None = None
    later_keys = ("output_megapixels", "batch_megapixels")

    @property
    def pixels(self) -> int:
        return round(self.megapixels * 1e6)

    @property
    def bytes(self) -> int:
        return round(self.megabytes * 1e6)


class Resize(Section):
    mode: Word[Literal["not_larger", "not_smaller", "least_change", "stretch", "none"]] = (
        "not_larger"
    )
    height: Side = 640
    width: Side = 640
    max_size: Side | None = None
    upscale: bool = True
    rounding: Word[Literal["half_even", "half_up", "floor", "ceil", "dali"]] = "half_even"
    filter: Word[Filter] = "opencv_linear"
    multiple: Side | None = None
    later_keys = ("multiple",)


class Crop(Section):
    height: Side
    width: Side
    rounding: Word[Literal["half_even", "half_up", "floor"]] = "half_even"


class Margins(Section):
    top: Margin = 0
    bottom: Margin = 0
    left: Margin = 0
    right: Margin = 0


class Pad(Section):
    sides: HyphenatedWord[Literal["two-sided", "one-sided", "none"]] = "two-sided"
    axes: Word[Literal["both", "height", "width"]] = "both"
    odd_pixel: Word[Literal["end", "start"]] = "end"
    stride: Side | None = None
    margins: Margins | None = None
    border: Word[Border] = "constant"
    fill: PerChannel[float] | None = None
    after_normalize: bool = False

    @property
    def fill_rgb(self) -> tuple[float, float, float]:
        return self.fill or ((0.0, 0.0, 0.0) if self.after_normalize else (114.0, 114.0, 114.0))


class Tensor(Section):
    color: Word[Literal["rgb", "bgr"]] = "rgb"
    layout: Word[Literal["chw", "hwc"]] = "chw"
    dtype: Word[Literal["float32", "float16", "uint8"]] = "float32"
    divide_by: Positive = 255
    mean: PerChannel[float] = (0, 0, 0)
    std: PerChannel[Positive] = (1, 1, 1)
    mask: bool = False


class Port(Section):
    """An input or output of the network. `shape` includes the batch axis."""

    name: str
    dtype: Word[ElementType]
    shape: Several[Annotated[int, Field(ge=-1)]]


class BoxTable(Section):
    """A layout of boxes that has no decoder of its own. decoding/table.py lists the words."""

    columns: dict[str, Several[Word[str]]]
    nms: bool
    units: Word[Literal["pixels", "fractions"]] = "pixels"
    activation: Word[Literal["none", "sigmoid", "softmax"]] = "none"
    transposed: bool = False
    every_class: bool = False


class Network(Section):
    path: str
    decoder: Word[DecoderName] | None = None
    labels: tuple[str, ...] | None = None
    score_threshold: Fraction = 0.25
    iou_threshold: Fraction = 0.45
    class_agnostic: bool = False
    max_detections: Annotated[int, Field(ge=1, le=100_000)] = 300
    top_k: Annotated[int, Field(ge=1)] = 5
    softmax: bool = True
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    # None follows the model's inputs.
    boxes_in: Word[Literal["canvas", "source"]] | None = None
    table: BoxTable | None = None
    keypoints: (
        Pair[Annotated[int, Field(ge=1, le=10_000)], Annotated[int, Field(ge=2, le=3)]] | None
    ) = None
    multi_label: bool = False
    # What the probes found: whether the outputs' first axis counts images, and for how many.
    batch_axis: bool = True
    max_images: Annotated[int, Field(ge=1)] | None = None
    keep_outputs: bool = False
    later_keys = (
        "boxes_in",
        "table",
        "keypoints",
        "multi_label",
        "batch_axis",
        "max_images",
        "keep_outputs",
    )


class Serving(Section):
    """A field left at None is chosen by the device when the spec is resolved."""

    device: Word[Literal["cpu", "gpu"]] = "cpu"
    triton: Tag = DEFAULT_TAG
    max_batch_size: Annotated[int, Field(ge=1, le=1024)] = 8
    threads: Annotated[int, Field(ge=1, le=256)] = 4
    instances: Annotated[int, Field(ge=1, le=64)] | None = None
    dynamic_batching: bool | None = None
    queue_delay_microseconds: Annotated[int, Field(ge=0, le=10_000_000)] = 100
    guard: bool | None = None
    warmup: bool | None = None
    base64: bool = False
    later_keys = ("base64",)


class Kubernetes(Section):
    repository: Annotated[str, Field(pattern=r"^(s3|gs|as)://\S+$")] | None = None
    claim: KubernetesName = "model-repository"
    secret: KubernetesName | None = None
    min_replicas: Annotated[int, Field(ge=1)] = 2
    max_replicas: Annotated[int, Field(ge=1)] = 8


class Spec(Section):
    format: Annotated[int, Field(ge=1, le=SPEC_FORMAT)] = SPEC_FORMAT
    name: ModelName = "letterbox"
    preset: str | None = None
    input: Word[Literal["encoded", "raw"]] = "encoded"
    per_request: Several[Word[Literal["fill", "size"]]] = ()
    limits: Limits = Limits()
    decode: Decode = Decode()
    resize: Resize = Resize()
    crop: Crop | None = None
    pad: Pad = Pad()
    tensor: Tensor = Tensor()
    model: Network | None = None
    serving: Serving = Serving()
    kubernetes: Kubernetes | None = None

    @property
    def pads(self) -> bool:
        """Whether any image can get a border."""
        if self.pad.margins:
            return True
        return self.resize.mode == "not_larger" and self.pad.sides != "none"

    @property
    def canvas(self) -> tuple[int, int]:
        """The output's height and width, each -1 where it depends on the request."""
        if self.crop:
            return self.crop.height, self.crop.width
        height, width = self.resize.height, self.resize.width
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
    def decoder(self) -> str | None:
        """The decoder that NAME_postprocess applies, if there is one."""
        return self.model.decoder if self.model and self.model.decoder != NO_DECODER else None

    def changed(self, section: str, **values: Any) -> "Spec":
        """A copy with these values in one section. They are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})
