"""This module runs the code of NAME_postprocess in the test's process."""

from copy import copy

import numpy as np

from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.spec.network import Network, Port


def decoded(decoder, outputs, geometry, second_inputs=(), **settings):
    """Return one image's result. `outputs` holds the network's outputs by role."""
    ports = [Port(name=name, dtype="float32", shape=(1, 2)) for name in second_inputs]
    network = Network(path="", decoder=decoder, inputs=ports, **settings)
    decoder = copy(decoder_of(network))
    outputs = {role: np.asarray(values) for role, values in outputs.items()}
    if decoder.batch_axis:
        outputs = {role: values[None] for role, values in outputs.items()}
    roles = {
        role: Port(name=role, dtype=values.dtype.name, shape=values.shape)
        for role, values in outputs.items()
    }
    # The roles are given, so the decoder need not recognise them.
    decoder.roles = lambda ports: roles
    geometry = np.array(geometry)
    return decoder.postprocessor(network).result_for_image(outputs, 0, geometry) | {
        "geometry": geometry
    }


def as_rows(result):
    """Return detections as rows of x1, y1, x2, y2, score and class."""
    return np.column_stack([result[name] for name in ("boxes", "scores", "classes")])
