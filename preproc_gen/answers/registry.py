"""Every head, and every decoder."""

from collections.abc import Mapping

import numpy as np

from model_repo_templates.postprocess import decoder_names
from model_repo_templates.postprocess.decoding import NETWORK, answer, load_decoder
from model_repo_templates.postprocess.decoding.decoder import Decoder, Roles, Tensors
from preproc_gen import tensors
from preproc_gen.answers.boxes import Boxes
from preproc_gen.answers.classes import Classes
from preproc_gen.answers.head import Head, decoder_of
from preproc_gen.answers.maps import Depths, Segments
from preproc_gen.answers.undecoded import Outputs, Pixels
from preproc_gen.answers.vectors import Vectors
from preproc_gen.spec.model import Network, Spec

HEADS: dict[str, Head] = {
    head.name: head
    for head in (Boxes(), Classes(), Vectors(), Segments(), Depths(), Outputs(), Pixels())
}
DECODERS: dict[str, Decoder] = {name: load_decoder(name) for name in decoder_names()}


def head_of(spec: Spec) -> Head:
    if spec.decoder:
        return HEADS[DECODERS[spec.decoder].head]
    return HEADS[Outputs.name if spec.model else Pixels.name]


def head_named(name: str) -> Head:
    """A later release's kind of answer is shown as its plain tensors."""
    return HEADS.get(name, HEADS[Outputs.name])


def decoded_outputs(network: Network) -> Roles:
    """The network's outputs that its decoder reads, by their names in NAME_postprocess."""
    roles = decoder_of(network).roles(network.outputs) or {}
    return {NETWORK + role: port for role, port in roles.items()}


def decode_outputs(
    spec: Spec, outputs: Tensors, geometry: np.ndarray, options: Mapping[str, float]
) -> dict[str, np.ndarray]:
    """What NAME_postprocess makes of the first image's outputs. Raises ValueError."""
    assert spec.model
    raw = {name: outputs[port.name] for name, port in decoded_outputs(spec.model).items()}
    settings = {**head_of(spec).settings(spec.model), **options}
    return answer(settings, raw | {tensors.GEOMETRY: geometry[None]}) | {tensors.GEOMETRY: geometry}
