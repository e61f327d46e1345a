"""Triton's config.pbtxt, as its own protobuf message."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.tensors import Signature

CONFIG = "config.pbtxt"


def config_type(dtype: str) -> str:
    """A config's word for one of numpy's types."""
    return "TYPE_" + np_to_triton_dtype(np.dtype(dtype)).replace("BYTES", "STRING")


def numpy_type(tensor: Any) -> str:
    """The type of a config's input or output, by numpy's name."""
    name = pb.DataType.Name(tensor.data_type).removeprefix("TYPE_").replace("STRING", "BYTES")
    dtype = triton_to_np_dtype(name)
    return np.dtype(dtype).name if dtype else "unknown"


def as_text(config: pb.ModelConfig) -> bytes:
    return text_format.MessageToString(config, use_short_repeated_primitives=True).encode()


def read_config(folder: Path) -> pb.ModelConfig:
    """Empty for a model that leaves its config to Triton."""
    path = folder / CONFIG
    try:
        return text_format.Parse(path.read_bytes() if path.exists() else b"", pb.ModelConfig())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a valid Triton config: {error}") from error


def declare(
    name: str, batch_size: int, inputs: Iterable[Signature], outputs: Iterable[Signature]
) -> pb.ModelConfig:
    config = pb.ModelConfig(name=name, max_batch_size=batch_size)
    for tensor in inputs:
        config.input.add(**_fields(tensor), optional=tensor.optional)
    for tensor in outputs:
        config.output.add(**_fields(tensor))
    return config


def _fields(tensor: Signature) -> dict[str, object]:
    fields = {"name": tensor.name, "data_type": config_type(tensor.dtype)}
    # Triton writes a scalar as one value, reshaped to nothing.
    return fields | ({"dims": tensor.dims} if tensor.dims else {"dims": [1], "reshape": {}})


def add_instances(config: pb.ModelConfig, device: str, count: int | None) -> None:
    config.instance_group.add(kind=f"KIND_{device.upper()}", count=count)


def merge_requests(config: pb.ModelConfig, delay_microseconds: int) -> None:
    config.dynamic_batching.max_queue_delay_microseconds = delay_microseconds
    config.dynamic_batching.SetInParent()


def bound_queue(config: pb.ModelConfig, length: int, seconds: float) -> None:
    """Only Triton's dynamic batcher sheds requests, so a model that merges none gets one too."""
    if not config.HasField("dynamic_batching") and config.max_batch_size:
        config.dynamic_batching.preferred_batch_size.append(1)
    policy = config.dynamic_batching.default_queue_policy
    policy.max_queue_size = length
    policy.default_timeout_microseconds = round(seconds * 1e6)
    # A client that waits less than that may say so.
    policy.allow_timeout_override = True


def runs_on_gpu(config: pb.ModelConfig) -> bool:
    return any(group.kind == pb.ModelInstanceGroup.KIND_GPU for group in config.instance_group)


def parameter(config: pb.ModelConfig, name: str) -> str | None:
    return config.parameters[name].string_value if name in config.parameters else None
