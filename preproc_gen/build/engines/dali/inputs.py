"""This module lists the inputs of a DALI graph, without importing DALI."""

from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec
from preproc_gen.spec.signatures import preprocess_inputs


def lanes(spec: Spec) -> list[Signature]:
    """Return the `lane` input if the graph needs it. runtime/guard.py explains what it does."""
    merges_files = spec.input == "encoded" and spec.serving.dynamic_batching
    if merges_files and spec.serving.guard:
        return [Signature(tensors.LANE, "uint8", (-1,))]
    return []


def graph_inputs(spec: Spec) -> list[Signature]:
    """Return all inputs of the graph, in order."""
    return [*preprocess_inputs(spec), *lanes(spec)]
