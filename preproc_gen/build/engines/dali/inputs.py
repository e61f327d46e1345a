"""The inputs of a DALI graph."""

from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec
from preproc_gen.spec.signatures import preprocess_inputs


def lanes(spec: Spec) -> list[Signature]:
    """How a guard keeps a large file out of the batches that Triton merges."""
    merges_files = spec.input == "encoded" and spec.serving.dynamic_batching
    return [Signature(tensors.LANE, "uint8", (-1,))] if merges_files and spec.serving.guard else []


def graph_inputs(spec: Spec) -> list[Signature]:
    return [*preprocess_inputs(spec), *lanes(spec)]
