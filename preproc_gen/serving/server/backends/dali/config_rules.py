"""The configs that NVIDIA's DALI backend completes, rejects or dies on."""

import re
from typing import Any

from preproc_gen.build.engines.dali.serialized import Declared, declared_tensors, parse
from preproc_gen.protocol.configs import config_type

Config = dict[str, Any]


def complete(config: Config, config_text: str, model: bytes) -> None:
    """Fill in what a config leaves out."""
    if not re.search(r"^\s*max_batch_size\s*:", config_text, re.MULTILINE):
        config["max_batch_size"] = parse(model).batch_size
    batched = config["max_batch_size"] > 0
    if batched:
        config.setdefault("dynamic_batching", {})
    inputs, outputs = declared_tensors(model)
    named = {tensor["name"] for tensor in config["input"]}
    config["input"] += [
        {"name": tensor.name, "allow_ragged_batch": True}
        for tensor in inputs
        if tensor.name not in named
    ]
    config["output"] += [{"name": tensor.name} for tensor in outputs[len(config["output"]) :]]
    for entry, declared in _paired(config, inputs, outputs):
        if declared.dtype and entry.get("data_type", "TYPE_INVALID") == "TYPE_INVALID":
            entry["data_type"] = config_type(declared.dtype)
        if declared.ndim is not None and not entry.get("dims"):
            entry["dims"] = [-1] * (declared.ndim + (not batched))


def _paired(
    config: Config, inputs: list[Declared], outputs: list[Declared]
) -> list[tuple[Config, Declared]]:
    """Inputs go by name, outputs by position."""
    by_name = {tensor.name: tensor for tensor in inputs}
    named = {entry["name"] for entry in config["input"]}
    if named != by_name.keys():
        raise ValueError(
            f"the config has the inputs {sorted(named)}, the pipeline {sorted(by_name)}"
        )
    if len(config["output"]) != len(outputs):
        raise ValueError(
            f"the config has {len(config['output'])} outputs, the pipeline {len(outputs)}"
        )
    pairs = [(entry, by_name[entry["name"]]) for entry in config["input"]]
    return pairs + list(zip(config["output"], outputs, strict=True))


def check(config: Config, model: bytes) -> None:
    for entry in config["input"]:
        name = entry["name"]
        if entry["data_type"] == "TYPE_STRING":
            raise ValueError(f"input '{name}' is BYTES; DALI takes files as TYPE_UINT8 [-1]")
        if entry.get("optional"):
            raise ValueError(f"input '{name}' is optional, which aborts NVIDIA's backend")
        if not entry.get("reshape", {"shape": entry["dims"]}).get("shape"):
            raise ValueError(f"input '{name}' is a scalar, which kills NVIDIA's backend; use [1]")
    for entry, declared in _paired(config, *declared_tensors(model)):
        name, rank = entry["name"], len(entry["dims"]) - (config["max_batch_size"] == 0)
        if declared.dtype and entry["data_type"] != config_type(declared.dtype):
            raise ValueError(
                f"'{name}' is {entry['data_type']} in the config, {declared.dtype} in the pipeline"
            )
        if declared.ndim not in (None, rank + (name in split_outputs(config))):
            raise ValueError(
                f"'{name}' has {rank} dimensions in the config, {declared.ndim} in the pipeline"
            )


def parameter(config: Config, name: str, default: str) -> str:
    return config.get("parameters", {}).get(name, {}).get("string_value", default)


def split_outputs(config: Config) -> list[str]:
    return parameter(config, "split_along_outer_axis", "").split(":")
