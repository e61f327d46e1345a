"""The spec's `model`: a network's tensors, its batching, and how its outputs are read."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from preproc_gen.protocol import tensors
from preproc_gen.spec.fields import (
    Fraction,
    Pair,
    Section,
    Several,
    Word,
)

ElementType = Literal[
    "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"
]


NO_DECODER = "none"


def decoder_names() -> list[str]:
    """Each file in models/decoders is one decoder, under its own name."""
    names = (file.name for file in (files("preproc_gen") / "models" / "decoders").iterdir())
    return sorted(name[:-3] for name in names if name.endswith(".py") and name[0] != "_")


def _known_decoder(name: str) -> str:
    if name not in (names := [*decoder_names(), NO_DECODER]):
        raise ValueError(f"it must be one of {', '.join(names)}")
    return name


DecoderName = Annotated[str, AfterValidator(_known_decoder)]


class Port(Section):
    """An input or output of the network. `shape` includes the batch axis."""

    name: str
    dtype: Word[ElementType]
    shape: Several[Annotated[int, Field(ge=-1)]]


class BoxTable(Section):
    """A layout of boxes that has no decoder of its own. postprocessors/table.py lists the words."""

    columns: dict[str, Several[Word[str]]]
    nms: bool
    units: Word[Literal["pixels", "fractions"]] = "pixels"
    activation: Word[Literal["none", "sigmoid", "softmax"]] = "none"
    transposed: bool = False
    every_class: bool = False


@dataclass(frozen=True)
class Batching:
    """How a network takes images."""

    # How many it must be given, or 0 if that is open.
    exact: int
    # Whether its image input has an axis for them.
    has_axis: bool
    # Whether Triton may own the first axis of every tensor, and so merge requests.
    merges: bool
    # The most that it is known to answer for, where there is such a limit.
    limit: int | None

    def most(self, max_batch_size: int) -> int:
        """In one run."""
        return min(max_batch_size, self.limit or max_batch_size) if self.merges else self.exact or 1


class Network(Section):
    path: str
    # The hub's name and commit, for a model that came from there.
    source: str | None = None
    decoder: Word[DecoderName] | None = None
    labels: tuple[str, ...] | None = None
    score_threshold: Fraction = 0.25
    iou_threshold: Fraction = 0.45
    class_agnostic: bool = False
    max_detections: Annotated[int, Field(ge=1, le=100_000)] = 300
    top_k: Annotated[int, Field(ge=1)] = 5
    softmax: bool = True
    # The class of a text recogniser that is the CTC blank. A negative number counts from the end.
    blank: int | None = None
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
    # Whether the last two axes of the outputs are in the opposite order from the decoder's usual
    # layout, such as YOLOv8's [8400, 84] for [84, 8400]. `generate` detects this.
    swapped_axes: bool = False
    # What the probes found: whether the outputs' first axis counts images, and for how many.
    batch_axis: bool = True
    max_images: Annotated[int, Field(ge=1)] | None = None
    keep_outputs: bool = False
    # How many axes its input has beside the batch and the channels.
    input_axes: Annotated[int, Field(ge=1, le=3)] = 2
    # None follows the device.
    prefilter: bool | None = None
    # None is decided when the spec is resolved: fused, wherever that is possible and faster.
    fuse: bool | None = None
    normalize_beside: bool = False
    threads: Annotated[int, Field(ge=1, le=256)] | None = None
    # These three apply to a network on a GPU.
    instances: Annotated[int, Field(ge=1, le=16)] = 1
    accelerator: Word[Literal["tensorrt"]] | None = None
    precision: Word[Literal["float32", "float16"]] = "float32"

    @property
    def image_input(self) -> Port:
        others = (*tensors.SECOND_INPUTS, tensors.CUT_THRESHOLD)
        return next(port for port in self.inputs if port.name not in others)

    @property
    def second_inputs(self) -> list[Port]:
        return [port for port in self.inputs if port.name in tensors.SECOND_INPUTS]

    @property
    def batching(self) -> Batching:
        has_axis = len(self.image_input.shape) > self.input_axes + 1
        exact = max(self.image_input.shape[0], 0) if has_axis else 1
        ports = (*self.inputs, *self.outputs)
        is_open = all(len(port.shape) > 1 and port.shape[0] == -1 for port in ports)
        return Batching(exact, has_axis, is_open and self.batch_axis and not exact, self.max_images)
