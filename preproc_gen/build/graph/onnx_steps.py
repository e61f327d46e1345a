"""Small ONNX steps on the network's device, so that large tensors stay on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from preproc_gen.build.graph.fragments import ROWS, TABLE, Fragment, normalizing, score_prefilter
from preproc_gen.build.graph.fusing import fusion_of
from preproc_gen.build.step import Step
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
    defaults: Mapping[str, np.ndarray],
) -> Step:
    """Without Triton's batching, under which the backend has no optional inputs."""
    inputs, outputs = (
        [replace(each, name=own, dims=(-1, *each.dims)) for own, each in side.items()]
        for side in (input_tensors, output_tensors)
    )
    config = configs.declare(name, 0, inputs, outputs)
    config.backend = "onnxruntime"
    configs.add_instances(config, "gpu" if configs.runs_on_gpu(network.config) else "cpu", 1)
    config.parameters["intra_op_thread_count"].string_value = "1"

    @cache
    def onnx_file() -> bytes:
        from onnx.numpy_helper import from_array

        model = replace(fragment, inputs=inputs, outputs=outputs).model()
        model.graph.initializer.extend(from_array(value, key) for key, value in defaults.items())
        return model.SerializeToString()

    return Step(
        config,
        input_tensors,
        output_tensors,
        lambda: {"1/model.onnx": onnx_file()},
        lambda host: session_run(open_session(onnx_file(), 1)),
        network.batch_size,
        [each.name for each in output_tensors.values()],
    )


def normalize_step(spec: Spec, network: Step, passed_on: Sequence[Signature] = ()) -> Step:
    """As an ensemble's last step, it must pass every other output on; see `_postprocess`."""
    fragment = normalizing(spec, (-1,))
    copies = [f"forwarded_{each.name} = Identity({each.name})" for each in passed_on]
    return _onnx_step(
        tensors.normalize_model(spec.stem),
        network,
        {each.name: each for each in (signatures.uint8_canvas(spec), *passed_on)},
        {tensors.PIXELS: signatures.preprocess_outputs(spec)[0]}
        | {f"forwarded_{each.name}": each for each in passed_on},
        replace(fragment, nodes="\n".join([fragment.nodes, *copies])),
        {},
    )


def candidates_step(spec: Spec, network: Network, before: Step) -> list[Step]:
    """On a CPU the step's own copies cost more than it saves."""
    on_gpu = configs.runs_on_gpu(before.config)
    is_wanted = on_gpu if network.prefilter is None else network.prefilter
    fragment = score_prefilter(network)
    if not fragment or not is_wanted or fusion_of(spec, network).back or not before.batched:
        return []
    given, kept = before.output_tensors[decoded_outputs(network)[TABLE].name], fragment.outputs[0]
    threshold = Signature(tensors.SCORE_THRESHOLD, "float32", (1,), optional=True)
    return [
        _onnx_step(
            tensors.candidates_model(spec.stem),
            before,
            {"predictions": given, threshold.name: threshold},
            {
                TABLE: Signature("kept_candidates", kept.dtype, kept.dims[1:]),
                ROWS: Signature("kept_rows", "int64", (-1,)),
            },
            fragment,
            {threshold.name: np.array([[network.score_threshold]], "f4")},
        )
    ]
