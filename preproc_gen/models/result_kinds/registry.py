"""Every kind of answer, and every decoder."""

from collections.abc import Mapping

import numpy as np

from preproc_gen.models.recognition.decoder import Decoder, Roles
from preproc_gen.models.result_kinds.boxes import Boxes
from preproc_gen.models.result_kinds.classes import Classes
from preproc_gen.models.result_kinds.kind import (
    ResultKind,
    decoder_module,
    decoder_of,
    postprocessor_of,
)
from preproc_gen.models.result_kinds.maps import Depths, Segments
from preproc_gen.models.result_kinds.points import Points
from preproc_gen.models.result_kinds.text import Lines
from preproc_gen.models.result_kinds.undecoded import Outputs, Pixels
from preproc_gen.models.result_kinds.vectors import Vectors
from preproc_gen.protocol import tensors
from preproc_gen.runtime.operation import Tensors
from preproc_gen.runtime.postprocess import NETWORK
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network, decoder_names

KINDS: dict[str, ResultKind] = {
    kind.name: kind
    for kind in (
        Boxes(),
        Classes(),
        Vectors(),
        Segments(),
        Depths(),
        Lines(),
        Points(),
        Outputs(),
        Pixels(),
    )
}
DECODERS: dict[str, Decoder] = {name: decoder_module(name).DECODER for name in decoder_names()}


def kind_of(spec: Spec) -> ResultKind:
    if spec.decoder:
        return KINDS[DECODERS[spec.decoder].kind]
    return KINDS[Outputs.name if spec.model else Pixels.name]


def result_of(spec: Spec) -> ResultKind:
    """The whole pipeline's kind of answer, where `kind_of` is that of its first network."""
    return kind_of(spec.then[-1] if spec.reads_text else spec)


def decoded_outputs(network: Network) -> Roles:
    """The network's outputs that its decoder reads, by their names in NAME_postprocess."""
    roles = decoder_of(network).roles(network.outputs) or {}
    return {NETWORK + role: port for role, port in roles.items()}


def decode_outputs(
    spec: Spec, outputs: Tensors, geometry: np.ndarray, options: Mapping[str, float]
) -> dict[str, np.ndarray]:
    """What NAME_postprocess makes of the first image's outputs. Raises ValueError."""
    assert spec.model
    roles = decoder_of(spec.model).roles(spec.model.outputs) or {}
    raw = {role: outputs[port.name] for role, port in roles.items()}
    answer = postprocessor_of(spec.model).for_request(options).read(raw, 0, geometry)
    return answer | {tensors.GEOMETRY: geometry}
