"""One model of a pipeline: its tensors, its files and its config."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen import configs, tensors
from preproc_gen.network import FileTail
from preproc_gen.spec.model import Serving
from preproc_gen.tensors import Signature

Content = bytes | FileTail


@dataclass(frozen=True)
class Step:
    config: pb.ModelConfig
    # The pipeline's tensors, by this model's own names for them. A step takes what the nearest
    # step before it gives under that name, or else the request's.
    takes: Mapping[str, Signature]
    gives: Mapping[str, Signature]
    # By their paths inside the model's folder. A function, since building a graph takes a while.
    files: Callable[[], Mapping[str, Content]]
    # The most images that one request may hold.
    batch_size: int
    # What a client gets when this is the last step.
    offers: Sequence[str] = ()
    # False where what it gives has no batch axis, so that its shapes are whole.
    batched: bool = True


def by_name(signatures: Iterable[Signature]) -> dict[str, Signature]:
    return {tensor.name: tensor for tensor in signatures}


def python_config(
    name: str,
    serving: Serving,
    batch_size: int,
    takes: Mapping[str, Signature],
    gives: Mapping[str, Signature],
    settings: Mapping[str, Any],
) -> pb.ModelConfig:
    inputs, outputs = (
        [Signature(own, each.dtype, each.dims, each.optional) for own, each in side.items()]
        for side in (takes, gives)
    )
    config = configs.declare(name, batch_size, inputs, outputs)
    config.backend = "python"
    # One instance of a GPU's preprocessing would outrun one of these.
    configs.add_instances(
        config, "cpu", min(serving.instances or 2, 2) if serving.device == "cpu" else 2
    )
    config.parameters[tensors.SETTINGS_PARAMETER].string_value = json.dumps(settings)
    return config
