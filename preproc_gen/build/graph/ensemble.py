"""This module wires a list of steps into the config of a Triton ensemble."""

from collections.abc import Sequence
from dataclasses import replace

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.step import Step
from preproc_gen.protocol import configs
from preproc_gen.protocol.tensors import Signature

# An ensemble has no model file, so its version folder holds a `.keep` file with this text.
KEEP_FILE_CONTENT = b"Triton needs this folder, which git and S3 drop when empty.\n"


def batch_size_of(steps: Sequence[Step]) -> int:
    """Return the most images that a request to an ensemble of these steps may hold."""
    return min(step.batch_size for step in steps)


def ensemble(name: str, steps: Sequence[Step]) -> pb.ModelConfig:
    """Return the config of an ensemble that runs these steps in order.

    Its inputs are the tensors that a step needs and no earlier step outputs. Its outputs are the
    last step's `client_outputs`, each taken from the last step that outputs it.
    """
    last = steps[-1]
    last_producer = {tensor.name: step for step in steps for tensor in step.output_tensors.values()}
    inputs: dict[str, Signature] = {}
    outputs: dict[str, Signature] = {}
    # Several steps may output one tensor, such as `image`, but Triton needs a unique name for each
    # of those outputs. This maps a tensor's name to the ensemble's name for its latest version.
    latest_names: dict[str, str] = {}
    schedule = []
    for step in steps:
        entry = pb.ModelEnsembling.Step(model_name=step.config.name, model_version=-1)
        for model_input, tensor in step.input_tensors.items():
            if tensor.name not in latest_names:
                inputs[tensor.name] = tensor
                latest_names[tensor.name] = tensor.name
            entry.input_map[model_input] = latest_names[tensor.name]
        for model_output, tensor in step.output_tensors.items():
            if tensor.name in last.client_outputs and last_producer[tensor.name] is step:
                outputs[tensor.name] = tensor
                latest_names[tensor.name] = tensor.name
            elif step is last:
                # Triton refuses an ensemble with a tensor that nothing reads.
                continue
            else:
                latest_names[tensor.name] = f"{step.config.name}_{model_output}"
            entry.output_map[model_output] = latest_names[tensor.name]
        schedule.append(entry)

    batch_size = batch_size_of(steps)
    unbatched_outputs = [
        tensor for step in steps if not step.batched for tensor in step.output_tensors.values()
    ]

    def as_declared(tensor: Signature) -> Signature:
        """Return the tensor with the dims that the ensemble's config gives it.

        If some output has no batch axis, the whole ensemble must turn Triton's batching off. Every
        tensor that has a batch axis must then list that axis in its dims.
        """
        if last.batched or tensor in unbatched_outputs:
            return tensor
        return replace(tensor, dims=(batch_size, *tensor.dims))

    config = configs.declare(
        name,
        batch_size if last.batched else 0,
        [as_declared(tensor) for tensor in inputs.values()],
        [as_declared(outputs[output_name]) for output_name in last.client_outputs],
    )
    config.platform = "ensemble"
    config.ensemble_scheduling.step.extend(schedule)
    return config
