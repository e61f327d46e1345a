"""The spec. Stages run in a fixed order: decode, resize, crop, pad, normalise."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from model_repo_templates.postprocess import decoder_names
from preproc_gen.spec.fields import (
    Fraction,
    HyphenatedWord,
    KubernetesName,
    Length,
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
from preproc_gen.tensors import SPEC_FORMAT, versioned

Filter = Literal[
    "opencv_linear",
    "opencv_cubic",
    "opencv_area",
    "opencv_area_linear",
    "opencv_nearest",
    "pillow_bilinear",
    "pillow_bicubic",
    "pillow12_bicubic",
    "pillow_lanczos",
    "pillow12_lanczos",
    "pillow_nearest",
    "torchvision_bilinear",
    "torchvision_antialias",
]
Mode = Literal["not_larger", "not_smaller", "least_change", "fit_height", "stretch", "none"]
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
    reduced: bool = False
    # Turns a photo grey by this library's formula, and keeps its three channels.
    gray: Word[Literal["opencv", "pillow"]] | None = None

    later_keys = ("reduced", "gray")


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
    mode: Word[Mode] = "not_larger"
    height: Side = 640
    width: Length = 640
    max_size: Side | None = None
    upscale: bool = True
    rounding: Word[Literal["half_even", "half_up", "floor", "ceil", "dali"]] = "half_even"
    filter: Word[Filter] = "opencv_linear"
    multiple: Side | None = None
    # Under fit_height, the target widens with a long image, up to this.
    max_width: Side | None = None
    depth: Side | None = None
    later_keys = ("multiple", "depth", "max_width")


class Crop(Section):
    height: Side
    width: Side
    rounding: Word[Literal["half_even", "half_up", "floor"]] = "half_even"


class Margins(Section):
    top: Margin = 0
    bottom: Margin = 0
    left: Margin = 0
    right: Margin = 0
    front: Margin = 0
    back: Margin = 0

    later_keys = ("front", "back")


class Pad(Section):
    sides: HyphenatedWord[Literal["two-sided", "one-sided", "none"]] = "two-sided"
    axes: Word[Literal["both", "height", "width"]] = "both"
    odd_pixel: Word[Literal["end", "start"]] = "end"
    stride: Side | None = None
    margins: Margins | None = None
    border: Word[Border] = "constant"
    fill: PerChannel[float] | None = None
    after_normalize: bool = False
    depth_border: Word[Border] | None = None

    later_keys = ("depth_border",)


class Tensor(Section):
    color: Word[Literal["rgb", "bgr", "gray"]] = "rgb"
    layout: Word[Literal["chw", "hwc", "tchw"]] = "chw"
    dtype: Word[Literal["float32", "float16", "uint8"]] = "float32"
    divide_by: Positive = 255
    mean: PerChannel[float] = (0, 0, 0)
    std: PerChannel[Positive] = (1, 1, 1)
    mask: bool = False
    # None follows the library of the filter.
    gray_formula: Word[Literal["opencv", "pillow"]] | None = None

    later_keys = ("gray_formula",)


class Clip(Section):
    frames: Side | None = None
    sampling: Word[Literal["uniform", "first", "center"]] = "uniform"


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
    # Of a map that the network gives.
    channels_last: bool = False
    # What the probes found: whether the outputs' first axis counts images, and for how many.
    batch_axis: bool = True
    max_images: Annotated[int, Field(ge=1)] | None = None
    keep_outputs: bool = False
    # How many axes its input has beside the batch and the channels.
    input_axes: Annotated[int, Field(ge=1, le=3)] = 2
    prefilter: bool = True
    normalize_beside: bool = False
    threads: Annotated[int, Field(ge=1, le=256)] | None = None
    later_keys = (
        "boxes_in",
        "table",
        "keypoints",
        "multi_label",
        "channels_last",
        "batch_axis",
        "max_images",
        "keep_outputs",
        "input_axes",
        "prefilter",
        "normalize_beside",
        "threads",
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
    model_control: bool = False
    # How many requests may wait for each step, and for how long. 0 is without limit.
    max_queue: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    queue_seconds: Annotated[float, Field(ge=0, le=86_400)] = 4

    later_keys = ("base64", "model_control", "max_queue", "queue_seconds")

    @property
    def queue_length(self) -> int:
        by_device = 256 if self.device == "gpu" else 64
        return by_device if self.max_queue is None else self.max_queue


class Kubernetes(Section):
    repository: Annotated[str, Field(pattern=r"^(s3|gs|as)://\S+$")] | None = None
    claim: KubernetesName = "model-repository"
    secret: KubernetesName | None = None
    min_replicas: Annotated[int, Field(ge=1)] = 2
    max_replicas: Annotated[int, Field(ge=1)] = 8
    image: Annotated[str, Field(pattern=r"^\w[\w./:@-]*$")] | None = None
    storage_class: KubernetesName | None = None
    sub_path: ModelName | None = None
    queue_milliseconds: Annotated[int, Field(ge=1)] | None = None

    later_keys = ("image", "storage_class", "sub_path", "queue_milliseconds")


class Spec(Section):
    format: Annotated[int, Field(ge=1, le=SPEC_FORMAT)] = SPEC_FORMAT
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
    serving: Serving = Serving()
    kubernetes: Kubernetes | None = None

    later_keys = ("version", "input_dtype", "channels", "engine", "clip")

    @property
    def ensemble(self) -> str:
        """The model that runs this very version."""
        return versioned(self.name, self.version) if self.version else self.name

    @property
    def stem(self) -> str:
        """What the names of its steps begin with. The first version's never change."""
        return self.name if self.version == 1 else self.ensemble

    @property
    def axes(self) -> int:
        """Beside the batch and the channels."""
        return {"signal": 1, "clip": 3, "volume": 3}.get(self.input, 2)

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
        plain = self.input_dtype == "uint8" and self.input not in ("volume", "signal")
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
    def decoder(self) -> str | None:
        """The decoder that NAME_postprocess applies, if there is one."""
        return self.model.decoder if self.model and self.model.decoder != NO_DECODER else None

    def changed(self, section: str, **values: Any) -> "Spec":
        """A copy with these values in one section. They are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})
