"""This module reads, builds and writes Triton's config.pbtxt, as its protobuf message."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb
from tritonclient.utils import triton_to_np_dtype

from preproc_gen.protocol.data_types import config_type
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.tensors import Signature

CONFIG = "config.pbtxt"


def numpy_type(tensor: Any) -> str:
    """Return the NumPy name for the type of a config's input or output."""
    name = pb.DataType.Name(tensor.data_type).removeprefix("TYPE_").replace("STRING", "BYTES")
    dtype = triton_to_np_dtype(name)
    return np.dtype(dtype).name if dtype else "unknown"


def as_text(config: pb.ModelConfig) -> bytes:
    """Return the contents of config.pbtxt for this config."""
    return text_format.MessageToString(config, use_short_repeated_primitives=True).encode()


def read_config(folder: Path) -> pb.ModelConfig:
    """Return the config in a model's folder, or an empty one if the folder has none."""
    path = folder / CONFIG
    try:
        return text_format.Parse(path.read_bytes() if path.exists() else b"", pb.ModelConfig())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is not a valid Triton config: {error}. Fix that line, or restore the file "
            "with `preproc-gen regenerate --force`."
        ) from error


def declare(
    name: str, batch_size: int, inputs: Iterable[Signature], outputs: Iterable[Signature]
) -> pb.ModelConfig:
    """Return a new config with this name, max_batch_size, inputs and outputs."""
    config = pb.ModelConfig(name=name, max_batch_size=batch_size)
    for tensor in inputs:
        config.input.add(**_fields(tensor), optional=tensor.optional)
    for tensor in outputs:
        config.output.add(**_fields(tensor))
    return config


def _fields(tensor: Signature) -> dict[str, object]:
    """Return the fields of a config's entry for one input or output."""
    fields = {"name": tensor.name, "data_type": config_type(tensor.dtype)}
    if tensor.dims:
        return fields | {"dims": tensor.dims}
    # Triton declares a scalar as one value that is reshaped to no axes.
    return fields | {"dims": [1], "reshape": {}}


def add_instances(config: pb.ModelConfig, device: str, count: int | None) -> None:
    """Add a group of `count` instances on the device, which is "cpu" or "gpu"."""
    config.instance_group.add(kind=f"KIND_{device.upper()}", count=count)


def enable_dynamic_batching(config: pb.ModelConfig, delay_microseconds: int) -> None:
    """Turn on dynamic batching. A request waits at most `delay_microseconds` for others."""
    config.dynamic_batching.max_queue_delay_microseconds = delay_microseconds
    # This keeps the section in the config even if the delay is 0, which is protobuf's default.
    config.dynamic_batching.SetInParent()


def runs_on_gpu(config: pb.ModelConfig) -> bool:
    """Return whether any of the model's instances runs on a GPU."""
    return any(group.kind == pb.ModelInstanceGroup.KIND_GPU for group in config.instance_group)


def parameter(config: pb.ModelConfig, name: str) -> str | None:
    """Return the value of one of the config's parameters, or None if it has no such key."""
    return config.parameters[name].string_value if name in config.parameters else None
