"""Runs an ONNX model under Triton's Python backend, checking its config as NVIDIA's does."""

import json
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from preproc_gen.models.network_file import open_session, read_port
from preproc_gen.protocol.configs import config_type
from preproc_gen.runtime.outcomes import Outcomes
from preproc_gen.spec.network import Port

Config = dict[str, Any]


def _open(config: Config) -> tuple[Any, dict[str, list[Port]]]:
    path = Path(pb_utils.get_model_dir()) / (config.get("default_model_filename") or "model.onnx")
    threads = config.get("parameters", {}).get("intra_op_thread_count", {}).get("string_value", 0)
    # NVIDIA's backend has no option against idle threads that spin.
    session = open_session(path / "model.onnx" if path.is_dir() else path, int(threads), spins=True)
    optional = {entry["name"] for entry in config["input"] if entry.get("optional")}
    defaulted = [each for each in session.get_overridable_initializers() if each.name in optional]
    tensors = {"input": [*session.get_inputs(), *defaulted], "output": session.get_outputs()}
    return session, {kind: [read_port(path, each) for each in tensors[kind]] for kind in tensors}


def _check(entry: Config, port: Port, batched: bool, is_input: bool) -> None:
    name, data_type = port.name, config_type(port.dtype)
    if entry["data_type"] != data_type:
        raise ValueError(
            f"'{name}' is {entry['data_type']} in the config, {data_type} in the model"
        )
    if batched and entry.get("optional"):
        raise ValueError(f"'{name}' is optional, which a batching model does not support")
    own_dims = entry["reshape"].get("shape", []) if "reshape" in entry else entry["dims"]
    dims = [-1, *own_dims] if batched else list(own_dims)
    if entry.get("allow_ragged_batch"):
        dims = [-1]
    if not port.shape and set(dims[batched:]) <= {1}:
        return
    if batched and port.shape[:1] != (-1,):
        raise ValueError(
            f"max_batch_size needs a first dimension of -1, but '{name}' is {list(port.shape)}"
        )
    # An input may fix a length that the model leaves open; an output must match exactly.
    if len(dims) != len(port.shape) or any(
        given != actual and not (is_input and actual == -1)
        for given, actual in zip(dims, port.shape, strict=True)
    ):
        raise ValueError(f"'{name}' is {dims} in the config, {list(port.shape)} in the model")


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(draft: Any) -> Any:
        config = draft.as_dict()
        if config["input"] and config["output"]:
            return draft
        ports = _open(config)[1]
        batches = all(port.shape[:1] == (-1,) for group in ports.values() for port in group)
        if batches and not (config["max_batch_size"] or config["input"] or config["output"]):
            config.update(max_batch_size=4, dynamic_batching={})
        for kind, group in ports.items():
            config[kind] = config[kind] or [
                {
                    "name": port.name,
                    "data_type": config_type(port.dtype),
                    "dims": port.shape[config["max_batch_size"] > 0 :],
                }
                for port in group
            ]
        return draft

    def initialize(self, args: dict[str, str]) -> None:
        self._outcomes = Outcomes(args["model_name"])
        config = json.loads(args["model_config"])
        self._session, ports = _open(config)
        self._merges = config["max_batch_size"] > 0
        if len(config["input"]) != len(ports["input"]):
            raise ValueError(
                f"the config has {len(config['input'])} inputs, the model {len(ports['input'])}"
            )
        for kind, group in ports.items():
            by_name = {port.name: port for port in group}
            for entry in config[kind]:
                if entry["name"] not in by_name:
                    raise ValueError(f"the model has no {kind} '{entry['name']}': {list(by_name)}")
                _check(entry, by_name[entry["name"]], config["max_batch_size"] > 0, kind == "input")

    def execute(self, requests: list[Any]) -> list[Any]:
        responses = []
        for batch in [requests] if self._merges else [[request] for request in requests]:
            try:
                responses += self._run(batch)
            except Exception as problem:  # ONNX Runtime's errors share no narrower base.
                code = pb_utils.TritonError.INTERNAL
                responses += [self._outcomes.failure(problem, code) for _ in batch]
        return responses

    def _run(self, requests: list[Any]) -> list[Any]:
        """Like NVIDIA's backend, joins the requests and splits the outputs along the first axis."""
        inputs: dict[str, list[np.ndarray]] = {}
        for request in requests:
            for tensor in request.inputs():
                inputs.setdefault(tensor.name(), []).append(tensor.as_numpy())
        names = sorted({name for request in requests for name in request.requested_output_names()})
        feed = {
            name: np.concatenate(each) if each[1:] else each[0] for name, each in inputs.items()
        }
        outputs = dict(zip(names, self._session.run(names, feed), strict=True))
        shares: list[Any] = [...]
        if self._merges:
            ends = [0, *accumulate(map(len, next(iter(inputs.values()))))]
            shares = [slice(start, end) for start, end in pairwise(ends)]
            for name, values in outputs.items():
                if len(values) < ends[-1]:
                    raise ValueError(
                        f"'{name}' has {len(values)} rows for {ends[-1]} images, so NVIDIA's "
                        "backend would read past its end; set max_batch_size: 0"
                    )
        return [
            pb_utils.InferenceResponse(
                [
                    pb_utils.Tensor(name, outputs[name][share])
                    for name in request.requested_output_names()
                ]
            )
            for request, share in zip(requests, shares, strict=True)
        ]
