"""This module defines the base class of all decoders, and the evidence that they examine."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from preproc_gen.models.network_file import Metadata
from preproc_gen.runtime.postprocessors.base import Outputs, Postprocessor
from preproc_gen.spec.network import Network, Port

# The outputs that a decoder reads, by their role, such as "boxes" or "scores".
Roles = dict[str, Port]


@dataclass(frozen=True)
class Evidence:
    """Holds what is known about a network when its decoder is chosen."""

    inputs: Sequence[Port]
    # These have the shapes that the probe images produced, if the network could be run.
    outputs: Sequence[Port]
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
    # The keys under `model` that were set before the network was run.
    explicit_keys: Collection[str] = ()
    preset: str | None = None


class Decoder:
    """Recognises one layout of outputs, and creates the postprocessor that reads it.

    Recognition calls the methods in this order: `roles`, `is_likely`, `objection`, `measured`,
    `contradiction` and `doubt`. A method that gives a reason returns a clause that reads well after
    "because", or None. `samples` holds the outputs for each probe image, by role. It is empty for
    a TensorRT plan, which cannot be run without a GPU.
    """

    # The name of its kind of result, such as "boxes" or "classes".
    kind: str
    # One or two sentences from decoders.yaml on what it reads.
    summary = ""
    # The `task` that Ultralytics writes into the metadata of such a model.
    task: str | None = None
    # Whether the network selects its own boxes, so that no NMS follows and their order may vary.
    model_selects = False
    # False where the first axis of the outputs counts detections instead of images.
    batch_axis = True
    # Whether its postprocessor needs OpenCV, which NVIDIA's image lacks.
    needs_opencv = False
    # Whether it can also read outputs whose last two axes are swapped.
    can_swap_axes = False
    # The keys under `model` that have another default for this family.
    defaults: ClassVar[Mapping[str, object]] = {}

    def configured(self, network: Network) -> "Decoder":
        """Return this decoder, adjusted to the keys under `model` that change how it reads."""
        return self

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the outputs that it reads, or None if the network does not have them."""
        raise NotImplementedError

    def share(self, outputs: Outputs, index: int) -> Outputs:
        """Return the part of a batch's outputs that belongs to one image."""
        return {role: values[index] for role, values in outputs.items()}

    def is_named_by(self, evidence: Evidence) -> bool:
        """Return whether Ultralytics' metadata for this task points to this decoder."""
        return False

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the shapes are the usual ones of its family."""
        return True

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        """Return why the shapes rule it out, even if the user names it."""
        return None

    def measured(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        """Return the keys under `model` that follow from the values on all probe images.

        Raises:
            ValueError: Those values rule it out. The message is the reason.
        """
        return {}

    def contradiction(self, outputs: Outputs) -> str | None:
        """Return why one image's values rule it out, even if the user names it."""
        return None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return why it must not be chosen automatically, although the user may name it."""
        return None

    def class_count(self, roles: Roles) -> int | None:
        """Return the number of classes, if the shapes show it."""
        return None

    def postprocessor(self, network: Network) -> Postprocessor:
        """Return the object that reads the outputs, in Triton or in this process."""
        raise NotImplementedError


def with_rank(outputs: Sequence[Port], rank: int, kind: str = "") -> list[Port]:
    """Return the outputs that have so many axes, and a type that starts with `kind`."""
    return [port for port in outputs if len(port.shape) == rank and port.dtype.startswith(kind)]


def less(length: int, others: int) -> int | None:
    """Return the length of an axis minus `others`, or None if the axis is dynamic."""
    return None if length == -1 else length - others
