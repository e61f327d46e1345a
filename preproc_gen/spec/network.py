"""This module defines the spec's `model` section.

It describes a network's tensors, how the network takes a batch, and how its outputs are decoded.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from preproc_gen.protocol import tensors
from preproc_gen.spec.decoders import decoder_definitions
from preproc_gen.spec.fields import Fraction, Pair, Section, Several, Word

ElementType = Literal[
    "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"
]

# With this value of `model.decoder`, the network's outputs are returned as they are.
NO_DECODER = "none"


def decoder_names() -> list[str]:
    """Return the names of all decoders, in alphabetical order."""
    return list(decoder_definitions())


def _check_decoder_name(name: str) -> str:
    names = [*decoder_names(), NO_DECODER]
    if name not in names:
        raise ValueError(f"it must be one of {', '.join(names)}")
    return name


DecoderName = Annotated[str, AfterValidator(_check_decoder_name)]


class Port(Section):
    """Describes one input or output of the network."""

    name: str
    dtype: Word[ElementType]
    # The shape includes the batch axis. A dynamic axis is -1.
    shape: Several[Annotated[int, Field(ge=-1)]]


class BoxTable(Section):
    """Describes a layout of boxes that no named decoder reads.

    runtime/postprocessors/table.py lists the words that may name a column.
    """

    # For each output of the network, the meaning of its columns, in order.
    columns: dict[str, Several[Word[str]]]
    nms: bool
    units: Word[Literal["pixels", "fractions"]] = "pixels"
    activation: Word[Literal["none", "sigmoid", "softmax"]] = "none"
    transposed: bool = False
    every_class: bool = False


@dataclass(frozen=True)
class Batching:
    """Describes how a network takes a batch of images."""

    # The size of a static batch, or 0 if the batch is dynamic.
    static_size: int
    # Whether the image input has a batch axis.
    has_axis: bool
    # Whether the first axis of every tensor counts images, so that Triton can merge requests.
    is_dynamic: bool
    # The largest batch for which the network returns right results, where it has such a limit.
    limit: int | None

    def max_images_per_run(self, max_batch_size: int) -> int:
        """Return the most images that one run of the network may receive."""
        if not self.is_dynamic:
            return self.static_size or 1
        return min(max_batch_size, self.limit or max_batch_size)


class Network(Section):
    """Holds the keys under `model`. docs/reference/spec.md describes each of them."""

    path: str
    # For a model from the Hugging Face Hub: its name and its commit.
    source: str | None = None
    decoder: Word[DecoderName] | None = None
    labels: tuple[str, ...] | None = None
    score_threshold: Fraction = 0.25
    iou_threshold: Fraction = 0.45
    class_agnostic: bool = False
    # `generate` uses a higher default for tiles and for a text detector.
    max_detections: Annotated[int, Field(ge=1, le=100_000)] = 300
    top_k: Annotated[int, Field(ge=1)] = 5
    softmax: bool = True
    # The class of a text recogniser that is the CTC blank. A negative number counts from the end.
    blank: int | None = None
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    # The image whose pixels the network's boxes are measured in. None means "source" if the
    # network receives the source's size as an input.
    boxes_in: Word[Literal["canvas", "source"]] | None = None
    table: BoxTable | None = None
    # The number of keypoints, and the number of values for each.
    keypoints: (
        Pair[Annotated[int, Field(ge=1, le=10_000)], Annotated[int, Field(ge=2, le=3)]] | None
    ) = None
    multi_label: bool = False
    # Whether an output map has its channels on the last axis.
    channels_last: bool = False
    # Whether the last two axes of the outputs are in the opposite order from the decoder's usual
    # layout, such as YOLOv8's [8400, 84] for [84, 8400]. `generate` detects this.
    swapped_axes: bool = False
    # Whether the outputs' first axis counts images. `generate` finds this with a trial batch.
    batch_axis: bool = True
    # The largest batch for which that trial gave right results.
    max_images: Annotated[int, Field(ge=1)] | None = None
    # Whether clients get the network's raw outputs as well as the decoded result.
    keep_outputs: bool = False
    # How many axes the image input has besides the batch and the channels.
    input_axes: Annotated[int, Field(ge=1, le=3)] = 2
    # Whether a detector's low-scoring candidates are dropped before they reach the decoder. None
    # means that they are dropped on a GPU, and in a fused network.
    prefilter: bool | None = None
    # Whether normalising and the score prefilter are added to the network's own ONNX graph. None
    # means that they are, wherever that is possible and faster.
    fuse: bool | None = None
    # Whether a separate ONNX step normalises, on the same device as the network.
    normalize_beside: bool = False
    # The threads in each instance of a network on a CPU.
    threads: Annotated[int, Field(ge=1, le=256)] | None = None
    # These three apply to a network on a GPU.
    instances: Annotated[int, Field(ge=1, le=16)] = 1
    accelerator: Word[Literal["tensorrt"]] | None = None
    precision: Word[Literal["float32", "float16"]] = "float32"

    @property
    def image_input(self) -> Port:
        """Return the input that receives the pixels."""
        other_inputs = (*tensors.SECOND_INPUTS, tensors.CUT_THRESHOLD)
        return next(port for port in self.inputs if port.name not in other_inputs)

    @property
    def second_inputs(self) -> list[Port]:
        """Return the other inputs that the preprocessing feeds, such as `pixel_mask`."""
        return [port for port in self.inputs if port.name in tensors.SECOND_INPUTS]

    @property
    def batching(self) -> Batching:
        """Return how the network takes a batch, by its shapes and the trial batch."""
        has_axis = len(self.image_input.shape) > self.input_axes + 1
        if not has_axis:
            static_size = 1
        elif self.image_input.shape[0] == -1:
            static_size = 0
        else:
            static_size = self.image_input.shape[0]
        ports = (*self.inputs, *self.outputs)
        is_dynamic = all(len(port.shape) > 1 and port.shape[0] == -1 for port in ports)
        can_merge = is_dynamic and self.batch_axis and not static_size
        return Batching(
            static_size=static_size, has_axis=has_axis, is_dynamic=can_merge, limit=self.max_images
        )
