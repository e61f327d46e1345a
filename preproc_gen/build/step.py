"""One model of a pipeline: its tensors, how it runs here, and what Triton needs to run it."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.models.network_file import FileTail
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.operation import CLASS_KEY, Host, Operation, Run, as_json

Content = bytes | FileTail


@dataclass(frozen=True)
class Step:
    config: pb.ModelConfig
    # The pipeline's tensors, by this model's own names for them. A step takes what the nearest
    # step before it gives under that name, or else the request's.
    input_tensors: Mapping[str, Signature]
    output_tensors: Mapping[str, Signature]
    # By their paths inside the model's folder. A function, since building a graph takes a while.
    files: Callable[[], Mapping[str, Content]]
    # Starts an instance in this process.
    open: Callable[[Host], Run]
    # The most images that one request may hold.
    batch_size: int
    # What a client gets when this is the last step.
    client_outputs: Sequence[str] = ()
    # False where what it gives has no batch axis, so that its shapes are whole.
    batched: bool = True
    # Of a model of the Python backend.
    operation: Operation | None = None

    def running(self, operation: Operation) -> "Step":
        settings = as_json(operation)
        self.config.parameters[tensors.SETTINGS_PARAMETER].string_value = settings
        return replace(
            self, files=lambda: _code(settings), open=operation.open, operation=operation
        )


def by_name(signatures: Iterable[Signature]) -> dict[str, Signature]:
    return {tensor.name: tensor for tensor in signatures}


def python_step(
    name: str,
    operation: Operation,
    input_tensors: Mapping[str, Signature],
    output_tensors: Mapping[str, Signature],
    batch_size: int,
    instances: int | None,
) -> Step:
    """A model of Triton's Python backend."""
    inputs, outputs = (
        [replace(each, name=own) for own, each in side.items()]
        for side in (input_tensors, output_tensors)
    )
    config = configs.declare(name, batch_size, inputs, outputs)
    config.backend = "python"
    configs.add_instances(config, "cpu", instances)
    client_outputs = [tensor.name for tensor in output_tensors.values()]
    return Step(
        config, input_tensors, output_tensors, dict, operation.open, batch_size, client_outputs
    ).running(operation)


def _code(settings: str) -> dict[str, bytes]:
    """The runtime's modules that hold the classes in these settings, and all that those import."""
    root = files("preproc_gen") / "runtime"
    found = {"1/model.py": (files("model_repo_templates") / "model.py").read_bytes()}

    def add(parts: list[str]) -> None:
        is_package = root.joinpath("/".join(parts)).is_dir()
        path = "/".join([*parts, "__init__"] if is_package else parts) + ".py"
        if f"1/runtime/{path}" in found or not root.joinpath(path).is_file():
            return
        source = found[f"1/runtime/{path}"] = root.joinpath(path).read_bytes()
        add(parts[:-1])
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.level:
                module = [*parts[: -node.level], *(node.module.split(".") if node.module else ())]
                for imported in ([], *([each.name] for each in node.names)):
                    add(module + imported)

    for module in ["triton_model", *re.findall(rf'"{CLASS_KEY}": "\.([\w.]+):', settings)]:
        add(module.split("."))
    return found
