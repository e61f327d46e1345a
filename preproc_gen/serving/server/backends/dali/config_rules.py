"""This module completes and checks a DALI model's config, following NVIDIA's backend.

It covers the names, types and ranks of tensors, and the inputs that crash that backend.
"""

import re
from typing import Any

from preproc_gen.build.engines.dali.serialized import Declared, declared_tensors, parse
from preproc_gen.protocol.data_types import config_type

# A model config, or one of its tensors, as the JSON that Triton gives a Python model.
Config = dict[str, Any]


def complete(config: Config, config_text: str, model: bytes) -> None:
    """Fill in what a config leaves out, from the serialized pipeline."""
    # Only the text shows whether a max_batch_size of 0 was written or left out.
    if not re.search(r"^\s*max_batch_size\s*:", config_text, re.MULTILINE):
        config["max_batch_size"] = parse(model).batch_size
    is_batched = config["max_batch_size"] > 0
    if is_batched:
        config.setdefault("dynamic_batching", {})

    inputs, outputs = declared_tensors(model)
    configured_inputs = {entry["name"] for entry in config["input"]}
    for tensor in inputs:
        if tensor.name not in configured_inputs:
            config["input"].append({"name": tensor.name, "allow_ragged_batch": True})
    # Outputs are matched by position, so those that the config leaves out are the last ones.
    for tensor in outputs[len(config["output"]) :]:
        config["output"].append({"name": tensor.name})

    for entry, tensor in _pair_tensors(config, inputs, outputs):
        if tensor.dtype and entry.get("data_type", "TYPE_INVALID") == "TYPE_INVALID":
            entry["data_type"] = config_type(tensor.dtype)
        if tensor.ndim is not None and not entry.get("dims"):
            # Without Triton's batching, the batch axis is part of `dims`.
            entry["dims"] = [-1] * (tensor.ndim if is_batched else tensor.ndim + 1)


def check(config: Config, model: bytes) -> None:
    """Raise `ValueError` for a config that NVIDIA's backend is known to reject or crash on."""
    for entry in config["input"]:
        _check_input(entry)
    for entry, tensor in _pair_tensors(config, *declared_tensors(model)):
        name = entry["name"]
        if tensor.dtype and entry["data_type"] != config_type(tensor.dtype):
            raise ValueError(
                f"'{name}' is {entry['data_type']} in the config, but {tensor.dtype} in the "
                f"pipeline; set its data_type to {config_type(tensor.dtype)}"
            )
        sample_rank = len(entry["dims"])
        if config["max_batch_size"] == 0:
            # The config's first dimension is the batch axis.
            sample_rank -= 1
        if name in split_outputs(config):
            # The pipeline's sample has one more axis, along which the backend splits it.
            sample_rank += 1
        if tensor.ndim is not None and tensor.ndim != sample_rank:
            raise ValueError(
                f"a sample of '{name}' has {sample_rank} dimensions in the config, but "
                f"{tensor.ndim} in the pipeline; correct its dims"
            )


def parameter(config: Config, name: str, default: str) -> str:
    """Return the value of one of the config's parameters."""
    return config.get("parameters", {}).get(name, {}).get("string_value", default)


def split_outputs(config: Config) -> list[str]:
    """Return the outputs whose samples are split along their first axis into a batch."""
    return parameter(config, "split_along_outer_axis", "").split(":")


def _check_input(entry: Config) -> None:
    name = entry["name"]
    if entry["data_type"] == "TYPE_STRING":
        raise ValueError(f"input '{name}' is BYTES; declare a file as TYPE_UINT8 with dims [-1]")
    if entry.get("optional"):
        raise ValueError(
            f"input '{name}' is optional, which aborts NVIDIA's backend; make it required"
        )
    shape = entry["reshape"].get("shape") if "reshape" in entry else entry["dims"]
    if not shape:
        raise ValueError(
            f"input '{name}' is a scalar, which crashes NVIDIA's backend; give it the shape [1]"
        )


def _pair_tensors(
    config: Config, inputs: list[Declared], outputs: list[Declared]
) -> list[tuple[Config, Declared]]:
    """Pair the config's tensors with the pipeline's: inputs by name, and outputs by position."""
    inputs_by_name = {tensor.name: tensor for tensor in inputs}
    configured_inputs = {entry["name"] for entry in config["input"]}
    if configured_inputs != inputs_by_name.keys():
        raise ValueError(
            f"the config has the inputs {sorted(configured_inputs)}, but the pipeline has "
            f"{sorted(inputs_by_name)}; use the names of its external sources"
        )
    if len(config["output"]) != len(outputs):
        raise ValueError(
            f"the config has {len(config['output'])} outputs, but the pipeline has {len(outputs)}; "
            "list each one, in the pipeline's order"
        )
    input_pairs = [(entry, inputs_by_name[entry["name"]]) for entry in config["input"]]
    return input_pairs + list(zip(config["output"], outputs, strict=True))
