"""NAME_postprocess's own code, in this process."""

import numpy as np

from model_repo_templates.postprocess import decoding
from preproc_gen.answers.head import decoder_of
from preproc_gen.answers.registry import DECODERS, HEADS
from preproc_gen.spec.model import Network, Port


def decoded(decoder, outputs, geometry, second_inputs=(), **settings):
    """One image's answer, from its outputs by role."""
    ports = [Port(name=name, dtype="float32", shape=(1, 2)) for name in second_inputs]
    network = Network(path="", decoder=decoder, inputs=ports, **settings)
    inputs = {f"network_{role}": np.asarray(values) for role, values in outputs.items()}
    if decoder_of(network).batch_axis:
        inputs = {name: values[None] for name, values in inputs.items()}
    inputs["geometry"] = np.array([geometry])
    served = HEADS[DECODERS[decoder].head].settings(network)
    return decoding.answer(served, inputs) | {"geometry": np.array(geometry)}


def as_rows(answer):
    return np.column_stack([answer[name] for name in ("boxes", "scores", "classes")])
