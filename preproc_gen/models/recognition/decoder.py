"""This module defines the base class of all decoders, and the evidence that they examine."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from preproc_gen.models.network_file import Metadata
from preproc_gen.runtime.postprocessors.base import Outputs, Postprocessor
from preproc_gen.spec.network import Network, Port

# The outputs that a decoder reads, by role. A role is the decoder's own name for an output, such as
# "boxes" or "scores", whatever the model calls it.
Roles = dict[str, Port]


@dataclass(frozen=True)
class Evidence:
    """Holds what is known about a network when its decoder is chosen."""

    inputs: Sequence[Port]
    # These have the shapes that the probe images (see probing.py) produced, if the network ran.
    outputs: Sequence[Port]
    # The height and width of the network's input. A dynamic side is -1.
    canvas: tuple[int, int]
    # The type of every operator in the ONNX graph.
    operators: Sequence[str] = ()
    # The operator that computes each output, not counting reshaping, rounding and constants.
    producers: Mapping[str, str] = field(default_factory=dict)
    # The file's metadata, if Ultralytics exported it.
    ultralytics: Metadata = field(default_factory=dict)
    # The names of the decoders that the preset or the imported settings expect.
    family: Sequence[str] = ()
    # The number of class names from the user or from the file's metadata.
    label_count: int = 0
    # Whether the preprocessing crops the image.
    crops: bool = False
    # Whether the network's input has its channels last.
    channels_last: bool = False
    # The spec keys under `model` that were set before the network was run.
    explicit_keys: Collection[str] = ()
    preset: str | None = None


class Decoder:
    """Recognises one layout of outputs, and creates the postprocessor that reads it.

    Recognition calls the methods in this order: `roles`, `is_likely`, `shape_problem`,
    `infer_settings`, `value_problem` and `doubt`. A problem rules the decoder out. A doubt only
    keeps it from being chosen automatically. Each is a clause that reads well after "because", or
    None.

    `samples` holds the outputs for each probe image, by role. It is empty for a TensorRT plan,
    which cannot be run without a GPU.
    """

    # The name of its kind of result, such as "boxes" or "classes".
    kind: str
    # One or two sentences from decoders.yaml on what it reads.
    summary = ""
    # The `task` that Ultralytics writes into the metadata of such a model.
    task: str | None = None
    # Whether the network selects its own boxes, so that no NMS follows and their order may vary.
    selects_own_boxes = False
    # False where the first axis of the outputs counts detections instead of images.
    batch_axis = True
    # Whether its postprocessor needs OpenCV, which NVIDIA's image lacks.
    needs_opencv = False
    # Whether it can also read outputs whose last two axes are swapped.
    can_swap_axes = False
    # The spec keys under `model` that have another default for this family.
    defaults: ClassVar[Mapping[str, object]] = {}

    def configured(self, network: Network) -> "Decoder":
        """Return this decoder, adjusted to the keys under `model` that change how it reads."""
        return self

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the outputs that it reads, or None if the network does not have them."""
        raise NotImplementedError

    def outputs_for_image(self, outputs: Outputs, index: int) -> Outputs:
        """Return the part of a batch's outputs that belongs to one image."""
        return {role: values[index] for role, values in outputs.items()}

    def is_named_by(self, evidence: Evidence) -> bool:
        """Return whether Ultralytics' metadata for this task points to this decoder."""
        return False

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the shapes are usual enough to choose this decoder automatically."""
        return True

    def shape_problem(self, roles: Roles, evidence: Evidence) -> str | None:
        """Return why the shapes rule out this decoder, even if the user names it."""
        return None

    def infer_settings(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        """Return the keys under `model` that follow from the values on all probe images.

        Raises:
            ValueError: Those values rule out this decoder. The message is the reason.
        """
        return {}

    def value_problem(self, outputs: Outputs) -> str | None:
        """Return why one image's values rule out this decoder, even if the user names it."""
        return None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return why this decoder must not be chosen automatically. The user may still name it."""
        return None

    def class_count(self, roles: Roles) -> int | None:
        """Return the number of classes, if the shapes show it."""
        return None

    def postprocessor(self, network: Network) -> Postprocessor:
        """Return the object that reads the outputs, in Triton or in this process."""
        raise NotImplementedError


def with_rank(outputs: Sequence[Port], rank: int, dtype_prefix: str = "") -> list[Port]:
    """Return the outputs that have `rank` axes, and a type that starts with `dtype_prefix`."""
    return [
        port for port in outputs if len(port.shape) == rank and port.dtype.startswith(dtype_prefix)
    ]


def static_length(length: int) -> int | None:
    """Return the length of an axis, or None if the axis is dynamic."""
    return None if length == -1 else length
