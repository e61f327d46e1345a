"""This module runs a real ONNX file on the CPU, under Triton's Python backend.

It stands in for NVIDIA's ONNX Runtime backend. It checks the names, types and shapes of the
config's tensors, and joins and splits batches along the first axis. It reads only one parameter,
`intra_op_thread_count`, and refuses a config that asks for TensorRT.
"""

import json
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import triton_python_backend_utils as pb_utils

from preproc_gen.protocol.data_types import config_type
from preproc_gen.runtime.outcomes import Outcomes

if TYPE_CHECKING:
    from preproc_gen.spec.network import Port

# A model config, or one of its tensors, as the JSON that Triton gives a Python model.
Config = dict[str, Any]
# NVIDIA's backend chooses this where a config gives neither tensors nor a batch size.
_DEFAULT_MAX_BATCH_SIZE = 4


def _open_model(config: Config) -> tuple[Any, dict[str, list["Port"]]]:
    """Return a session for the model, and its tensors under the keys "input" and "output"."""
    # This import is slow, and auto-completion, which has its own process, seldom needs it.
    from preproc_gen.models.network_file import open_session, read_port

    path = Path(pb_utils.get_model_dir()) / (config.get("default_model_filename") or "model.onnx")
    threads = config.get("parameters", {}).get("intra_op_thread_count", {}).get("string_value", 0)
    # A model with its weights in separate files is a folder that holds model.onnx.
    file = path / "model.onnx" if path.is_dir() else path
    # Idle threads spin, because NVIDIA's backend has no option to stop them.
    session = open_session(file, int(threads), spins=True)
    # An initializer becomes an input if the config declares it as optional.
    optional = {entry["name"] for entry in config["input"] if entry.get("optional")}
    initializers = [
        tensor for tensor in session.get_overridable_initializers() if tensor.name in optional
    ]
    return session, {
        "input": [read_port(path, tensor) for tensor in (*session.get_inputs(), *initializers)],
        "output": [read_port(path, tensor) for tensor in session.get_outputs()],
    }


def _refuse_tensorrt(config: Config) -> None:
    """Raise `ValueError` if the config asks for TensorRT, whose results would be different."""
    accelerators = config.get("optimization", {}).get("execution_accelerators", {})
    for accelerator in accelerators.get("gpu_execution_accelerator", []):
        if accelerator["name"] == "tensorrt":
            raise ValueError(
                "the config asks for TensorRT, which the local server does not have; serve it "
                "with `docker compose up`, or remove optimization.execution_accelerators"
            )


def _check_tensor(entry: Config, port: "Port", is_batched: bool, is_input: bool) -> None:
    """Raise `ValueError` if a tensor's type or shape in the config does not fit the model's."""
    name, data_type = port.name, config_type(port.dtype)
    if entry["data_type"] != data_type:
        raise ValueError(
            f"'{name}' is {entry['data_type']} in the config, but {data_type} in the model; "
            "correct its data_type"
        )
    if is_batched and entry.get("optional"):
        raise ValueError(f"'{name}' is optional, which needs max_batch_size: 0")

    sample_dims = entry["reshape"].get("shape", []) if "reshape" in entry else entry["dims"]
    dims = [-1, *sample_dims] if is_batched else list(sample_dims)
    if entry.get("allow_ragged_batch"):
        # Triton flattens and joins the requests of a ragged input.
        dims = [-1]
    # A scalar in the model may be declared with any shape that holds one value.
    dims_without_batch = dims[1:] if is_batched else dims
    if not port.shape and all(length == 1 for length in dims_without_batch):
        return
    if is_batched and port.shape[:1] != (-1,):
        raise ValueError(
            f"max_batch_size needs a first dimension of -1, but '{name}' is {list(port.shape)}; "
            "set max_batch_size: 0"
        )
    # An input may fix a length that the model leaves open. An output must match exactly.
    fits = len(dims) == len(port.shape) and all(
        configured == actual or (is_input and actual == -1)
        for configured, actual in zip(dims, port.shape, strict=True)
    )
    if not fits:
        raise ValueError(
            f"'{name}' is {dims} in the config, but {list(port.shape)} in the model; correct its "
            "dims"
        )


class TritonPythonModel:
    """Serves one instance of a model whose backend is "onnxruntime"."""

    @staticmethod
    def auto_complete_config(draft: Any) -> Any:
        """Fill in the inputs, outputs and batch size that the model's config leaves out."""
        # Triton returns its own dictionary, so changes to it reach the draft.
        config = draft.as_dict()
        if config["input"] and config["output"]:
            return draft
        _, ports = _open_model(config)
        can_batch = all(port.shape[:1] == (-1,) for port in (*ports["input"], *ports["output"]))
        is_empty = not (config["max_batch_size"] or config["input"] or config["output"])
        if can_batch and is_empty:
            config.update(max_batch_size=_DEFAULT_MAX_BATCH_SIZE, dynamic_batching={})
        first_axis = 1 if config["max_batch_size"] > 0 else 0
        for side in ("input", "output"):
            if not config[side]:
                config[side] = [
                    {
                        "name": port.name,
                        "data_type": config_type(port.dtype),
                        "dims": port.shape[first_axis:],
                    }
                    for port in ports[side]
                ]
        return draft

    def initialize(self, args: dict[str, str]) -> None:
        """Open the model, and check the config against it."""
        self._outcomes = Outcomes(args["model_name"])
        config = json.loads(args["model_config"])
        _refuse_tensorrt(config)
        self._session, ports = _open_model(config)
        self._merges_requests = config["max_batch_size"] > 0
        if len(config["input"]) != len(ports["input"]):
            raise ValueError(
                f"the config has {len(config['input'])} inputs, but the model has "
                f"{len(ports['input'])}; list each of the model's inputs"
            )
        for side in ("input", "output"):
            ports_by_name = {port.name: port for port in ports[side]}
            for entry in config[side]:
                port = ports_by_name.get(entry["name"])
                if port is None:
                    raise ValueError(
                        f"the model has no {side} '{entry['name']}'; use one of "
                        f"{list(ports_by_name)}"
                    )
                _check_tensor(entry, port, self._merges_requests, is_input=side == "input")

    def execute(self, requests: list[Any]) -> list[Any]:
        """Return a response for each request. One bad request fails its whole batch."""
        batches = [requests] if self._merges_requests else [[request] for request in requests]
        responses = []
        for batch in batches:
            try:
                responses += self._run_batch(batch)
            except Exception as problem:  # ONNX Runtime's errors share no narrower base class.
                code = pb_utils.TritonError.INTERNAL
                responses += [self._outcomes.failure(problem, code) for _ in batch]
        return responses

    def _run_batch(self, requests: list[Any]) -> list[Any]:
        """Join the requests along the first axis, run them, and split the outputs along it."""
        inputs: dict[str, list[np.ndarray]] = {}
        for request in requests:
            for tensor in request.inputs():
                inputs.setdefault(tensor.name(), []).append(tensor.as_numpy())
        feed = {
            name: arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
            for name, arrays in inputs.items()
        }
        names = sorted({name for request in requests for name in request.requested_output_names()})
        outputs = dict(zip(names, self._session.run(names, feed), strict=True))
        if not self._merges_requests:
            return [_response(requests[0], outputs)]

        first_input = next(iter(inputs.values()))
        boundaries = [0, *accumulate(len(array) for array in first_input)]
        for name, values in outputs.items():
            if len(values) < boundaries[-1]:
                raise ValueError(
                    f"'{name}' has {len(values)} rows for {boundaries[-1]} images, so NVIDIA's "
                    "backend would read past its end; set max_batch_size: 0"
                )
        return [
            _response(request, {name: values[start:end] for name, values in outputs.items()})
            for request, (start, end) in zip(requests, pairwise(boundaries), strict=True)
        ]


def _response(request: Any, outputs: dict[str, np.ndarray]) -> Any:
    """Return a response with those outputs that the request asked for."""
    names = request.requested_output_names()
    return pb_utils.InferenceResponse([pb_utils.Tensor(name, outputs[name]) for name in names])
