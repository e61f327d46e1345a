"""The ensemble that follows from a list of steps."""

from collections.abc import Sequence
from dataclasses import replace

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.step import Step
from preproc_gen.protocol import configs
from preproc_gen.protocol.tensors import Signature


def batch_size_of(steps: Sequence[Step]) -> int:
    return min(step.batch_size for step in steps)


def ensemble(name: str, steps: Sequence[Step]) -> pb.ModelConfig:
    last = steps[-1]
    last_giver = {tensor.name: step for step in steps for tensor in step.output_tensors.values()}
    inputs: dict[str, Signature] = {}
    outputs: dict[str, Signature] = {}
    # The ensemble's name for the latest version of each tensor.
    wires: dict[str, str] = {}
    scheduled = []
    for step in steps:
        entry = pb.ModelEnsembling.Step(model_name=step.config.name, model_version=-1)
        for own, tensor in step.input_tensors.items():
            if tensor.name not in wires:
                inputs[tensor.name], wires[tensor.name] = tensor, tensor.name
            entry.input_map[own] = wires[tensor.name]
        for own, tensor in step.output_tensors.items():
            if step is last and tensor.name not in last.client_outputs:
                continue
            wires[tensor.name] = f"{step.config.name}_{own}"
            if tensor.name in last.client_outputs and last_giver[tensor.name] is step:
                outputs[tensor.name], wires[tensor.name] = tensor, tensor.name
            entry.output_map[own] = wires[tensor.name]
        scheduled.append(entry)

    batch_size = batch_size_of(steps)

    def declared(tensor: Signature) -> Signature:
        """Where some output has no batch axis, the ensemble spells the others' out."""
        if last.batched or tensor in last.output_tensors.values():
            return tensor
        return replace(tensor, dims=(batch_size, *tensor.dims))

    config = configs.declare(
        name,
        batch_size if last.batched else 0,
        map(declared, inputs.values()),
        (declared(outputs[offered]) for offered in last.client_outputs),
    )
    config.platform = "ensemble"
    config.ensemble_scheduling.step.extend(scheduled)
    return config
