"""This module builds normalising and the score prefilter as separate ONNX steps.

They run on the same device as the network, so that large tensors never leave that device.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from preproc_gen.build.graph.fragments import (
    ROWS,
    TABLE,
    Fragment,
    normalize_fragment,
    score_prefilter,
)
from preproc_gen.build.graph.fusing import fusion_of
from preproc_gen.build.step import Step, by_name
from preproc_gen.models.network_file import open_session, session_run
from preproc_gen.models.result_kinds.registry import decoded_outputs
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network


def _onnx_step(
    name: str,
    network: Step,
    input_tensors: Mapping[str, Signature],
    output_tensors: Mapping[str, Signature],
    fragment: Fragment,
    default_inputs: Mapping[str, np.ndarray],
) -> Step:
    """Build a step that runs a fragment on the same device as the network's step.

    The step lists its batch axis in its dims and does not use Triton's batching, because the ONNX
    Runtime backend allows an optional input only without batching. `default_inputs` holds the
    values of the optional inputs.
    """
    inputs, outputs = _with_batch_axis(input_tensors), _with_batch_axis(output_tensors)
    config = configs.declare(name, 0, inputs, outputs)
    config.backend = "onnxruntime"
    configs.add_instances(config, "gpu" if configs.runs_on_gpu(network.config) else "cpu", 1)
    config.parameters["intra_op_thread_count"].string_value = "1"

    @cache
    def onnx_file() -> bytes:
        from onnx.numpy_helper import from_array

        model = replace(fragment, inputs=inputs, outputs=outputs).model()
        # In ONNX, an initializer with an input's name is that input's default.
        for input_name, value in default_inputs.items():
            model.graph.initializer.append(from_array(value, input_name))
        return model.SerializeToString()

    return Step(
        config,
        input_tensors,
        output_tensors,
        files=lambda: {"1/model.onnx": onnx_file()},
        open=lambda host: session_run(open_session(onnx_file(), threads=1)),
        batch_size=network.batch_size,
        client_outputs=[tensor.name for tensor in output_tensors.values()],
    )


def _with_batch_axis(tensors_by_name: Mapping[str, Signature]) -> list[Signature]:
    """Return the tensors under the step's own names for them, with a dynamic batch axis."""
    return [
        replace(tensor, name=name, dims=(-1, *tensor.dims))
        for name, tensor in tensors_by_name.items()
    ]


def normalize_step(spec: Spec, network: Step, passed_on: Sequence[Signature] = ()) -> Step:
    """Build NAME_normalize, which turns the uint8 canvas into the network's tensor.

    Every output of an ensemble must come from its last step, or Triton can deadlock. So where this
    is the last step, it also forwards the tensors in `passed_on`.
    """
    fragment = normalize_fragment(spec, (-1,))
    input_tensors = by_name([signatures.uint8_canvas(spec), *passed_on])
    output_tensors = {tensors.PIXELS: signatures.preprocess_outputs(spec)[0]}
    nodes = [fragment.nodes]
    for tensor in passed_on:
        output_tensors[f"forwarded_{tensor.name}"] = tensor
        nodes.append(f"forwarded_{tensor.name} = Identity({tensor.name})")
    fragment = replace(fragment, nodes="\n".join(nodes))
    name = tensors.normalize_model(spec.stem)
    return _onnx_step(name, network, input_tensors, output_tensors, fragment, {})


def prefilter_steps(spec: Spec, network: Network, network_step: Step) -> list[Step]:
    """Return a list with NAME_candidates, the score prefilter as a separate step, or an empty list.

    By default there is one only on a GPU. On a CPU, its copies cost more than it saves.
    """
    is_wanted = network.prefilter
    if is_wanted is None:
        is_wanted = configs.runs_on_gpu(network_step.config)
    fragment = score_prefilter(network)
    if not is_wanted or not fragment or not network_step.batched:
        return []
    if fusion_of(spec, network).back:
        # The prefilter is already inside the network.
        return []
    table = network_step.output_tensors[decoded_outputs(network)[TABLE].name]
    threshold = Signature(tensors.SCORE_THRESHOLD, "float32", (1,), optional=True)
    input_tensors = {"predictions": table, threshold.name: threshold}
    kept_table = fragment.outputs[0]
    output_tensors = {
        TABLE: Signature("kept_candidates", kept_table.dtype, kept_table.dims[1:]),
        ROWS: Signature("kept_rows", "int64", (-1,)),
    }
    defaults = {threshold.name: np.array([[network.score_threshold]], np.float32)}
    name = tensors.candidates_model(spec.stem)
    return [_onnx_step(name, network_step, input_tensors, output_tensors, fragment, defaults)]
