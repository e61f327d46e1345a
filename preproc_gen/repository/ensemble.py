"""The ensemble that joins the steps."""

import json
from collections.abc import Mapping
from dataclasses import replace

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen import tensors
from preproc_gen.repository import configs
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec
from preproc_gen.tensors import Signature


def _step(
    config: pb.ModelConfig, reads: Mapping[str, str], writes: Mapping[str, str]
) -> pb.ModelEnsembling.Step:
    """A step whose tensors keep their names in the ensemble, but for those given."""
    return pb.ModelEnsembling.Step(
        model_name=config.name,
        model_version=-1,
        input_map={tensor.name: reads.get(tensor.name, tensor.name) for tensor in config.input},
        output_map={tensor.name: writes.get(tensor.name, tensor.name) for tensor in config.output},
    )


def ensemble(spec: Spec) -> pb.ModelConfig:
    inputs = [*signatures.preprocess_inputs(spec), *signatures.threshold_inputs(spec)]
    outputs = signatures.preprocess_outputs(spec)
    batch_size = signatures.request_batch_size(spec)
    checked = {tensors.IMAGE: configs.CHECKED_IMAGE} if spec.serving.guard else {}
    steps = [_step(configs.guard(spec), {}, {})] if checked else []
    steps.append(_step(configs.preprocess(spec), checked, {}))

    if model := spec.model:
        taken = {configs.CHECKED_IMAGE, *(tensor.name for tensor in (*inputs, *outputs))}
        outputs = [tensor for tensor in outputs if tensor.name in (tensors.GEOMETRY, tensors.MASK)]
        if spec.decoder:
            renamed = {port.name: name for name, port in configs.decoded_outputs(model).items()}
            outputs = [*signatures.postprocess_outputs(spec), *outputs]
        else:
            renamed = {
                port.name: f"model_{port.name}" for port in model.outputs if port.name in taken
            }
            passed = [
                Signature(renamed.get(port.name, port.name), port.dtype, port.shape)
                for port in model.outputs
            ]
            first = signatures.image_input(model).shape[0]
            if all(len(tensor.dims) > 1 and tensor.dims[0] == first for tensor in passed):
                passed = [replace(tensor, dims=tensor.dims[1:]) for tensor in passed]
            else:
                # Some output has no batch axis, so the ensemble spells the axis out.
                inputs, outputs = (
                    [replace(tensor, dims=(batch_size, *tensor.dims)) for tensor in group]
                    for group in (inputs, outputs)
                )
                batch_size = 0
            outputs = [*passed, *outputs]
        image = {signatures.image_input(model).name: tensors.PIXELS}
        steps.append(_step(configs.network(spec, model), image, renamed))
        if spec.decoder:
            steps.append(_step(configs.postprocess(spec, model), {}, {}))

    config = configs.declare(spec.name, batch_size, inputs, outputs)
    config.platform = "ensemble"
    config.ensemble_scheduling.step.extend(steps)
    # With the spec on the server, a client needs only a URL.
    config.parameters[tensors.SPEC_PARAMETER].string_value = json.dumps(
        spec.model_dump(mode="json")
    )
    return config
