"""This module lists every kind of result, and finds the kind that a spec produces."""

from collections.abc import Mapping

import numpy as np

from preproc_gen.models.decoders.catalog import DECODERS
from preproc_gen.models.recognition.decoder import Roles
from preproc_gen.models.result_kinds.boxes import Boxes
from preproc_gen.models.result_kinds.classes import Classes
from preproc_gen.models.result_kinds.kind import ResultKind, decoder_of, postprocessor_of
from preproc_gen.models.result_kinds.maps import Depths, Segments
from preproc_gen.models.result_kinds.points import Points
from preproc_gen.models.result_kinds.text import Lines
from preproc_gen.models.result_kinds.undecoded import Outputs, Pixels
from preproc_gen.models.result_kinds.vectors import Vectors
from preproc_gen.protocol import tensors
from preproc_gen.runtime.operation import Tensors
from preproc_gen.runtime.postprocess import NETWORK
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

__all__ = [
    "DECODERS",
    "KINDS",
    "decode_outputs",
    "decoded_outputs",
    "kind_of",
    "pipeline_result_kind",
]

KINDS: dict[str, ResultKind] = {
    kind.name: kind()
    for kind in (Boxes, Classes, Vectors, Segments, Depths, Lines, Points, Outputs, Pixels)
}


def kind_of(spec: Spec) -> ResultKind:
    """Return the kind of result that the spec's first network produces."""
    if spec.decoder:
        return KINDS[DECODERS[spec.decoder].kind]
    return KINDS[Outputs.name if spec.model else Pixels.name]


def pipeline_result_kind(spec: Spec) -> ResultKind:
    """Return the kind of result of the whole pipeline. For text, the last stage decides it."""
    return kind_of(spec.then[-1] if spec.reads_text else spec)


def decoded_outputs(network: Network) -> Roles:
    """Return the outputs that the decoder reads, by their input names in the postprocess step."""
    roles = decoder_of(network).roles(network.outputs) or {}
    return {NETWORK + role: port for role, port in roles.items()}


def decode_outputs(
    spec: Spec, outputs: Tensors, geometry: np.ndarray, options: Mapping[str, float]
) -> dict[str, np.ndarray]:
    """Return the result that the postprocess step computes for the first image of a batch.

    Raises:
        ValueError: The outputs or the options are invalid.
    """
    assert spec.model
    roles = decoder_of(spec.model).roles(spec.model.outputs) or {}
    outputs_by_role = {role: outputs[port.name] for role, port in roles.items()}
    result = (
        postprocessor_of(spec.model)
        .for_request(options)
        .result_for_image(outputs_by_role, 0, geometry)
    )
    return result | {tensors.GEOMETRY: geometry}
