"""This module defines a step: one Triton model of a pipeline, with its config and its files."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.models.network_file import FileTail
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.operation import CLASS_KEY, Host, Operation, Run, as_json

# The content of a file to write. A FileTail refers to bytes on disk, such as large weights.
Content = bytes | FileTail


@dataclass(frozen=True)
class Step:
    """Holds one Triton model, and what is needed to wire it into an ensemble."""

    config: pb.ModelConfig
    # A tensor has two names. The key is its name in this model's config, and the value's `name` is
    # its name in the pipeline. Steps are connected by the pipeline's names: an input comes from the
    # nearest earlier step that outputs a tensor of that name, or else from the request.
    input_tensors: Mapping[str, Signature]
    output_tensors: Mapping[str, Signature]
    # Returns the model's files by their paths in its folder. It is a function because building a
    # graph is slow, and many callers need only the config.
    files: Callable[[], Mapping[str, Content]]
    # Starts an instance in this process.
    open: Callable[[Host], Run]
    # The most images that one request may hold.
    batch_size: int
    # The pipeline's names of the tensors that a client gets when this is the last step. Any other
    # outputs are only for later steps.
    client_outputs: Sequence[str] = ()
    # This is False if some output has no batch axis. The outputs' dims are then whole shapes.
    batched: bool = True
    # The work that the model does, if it runs in Triton's Python backend. Otherwise this is None.
    operation: Operation | None = None

    def with_operation(self, operation: Operation) -> "Step":
        """Return a copy of this Python step that runs another operation."""
        config = deepcopy(self.config)
        settings = as_json(operation)
        config.parameters[tensors.SETTINGS_PARAMETER].string_value = settings
        return replace(
            self,
            config=config,
            files=lambda: _runtime_files(settings),
            open=operation.open,
            operation=operation,
        )

    def with_tensors(self, inputs: Sequence[Signature], outputs: Sequence[Signature]) -> "Step":
        """Return a copy of this step that has these inputs and outputs too."""
        config = deepcopy(self.config)
        config.MergeFrom(configs.declare(config.name, config.max_batch_size, inputs, outputs))
        return replace(
            self,
            config=config,
            input_tensors={**self.input_tensors, **by_name(inputs)},
            output_tensors={**self.output_tensors, **by_name(outputs)},
        )


def by_name(signatures: Iterable[Signature]) -> dict[str, Signature]:
    """Return the tensors in a dict whose keys are their names."""
    return {tensor.name: tensor for tensor in signatures}


def python_step(
    name: str,
    operation: Operation,
    input_tensors: Mapping[str, Signature],
    output_tensors: Mapping[str, Signature],
    batch_size: int,
    instances: int | None,
) -> Step:
    """Return a step that runs an operation in Triton's Python backend."""
    inputs = [replace(tensor, name=key) for key, tensor in input_tensors.items()]
    outputs = [replace(tensor, name=key) for key, tensor in output_tensors.items()]
    config = configs.declare(name, batch_size, inputs, outputs)
    config.backend = "python"
    configs.add_instances(config, "cpu", instances)
    client_outputs = [tensor.name for tensor in output_tensors.values()]
    step = Step(
        config,
        input_tensors,
        output_tensors,
        files=lambda: {},
        open=operation.open,
        batch_size=batch_size,
        client_outputs=client_outputs,
    )
    return step.with_operation(operation)


def _runtime_files(settings: str) -> dict[str, bytes]:
    """Return the code of a Python step, by its paths in the model's folder.

    The server does not have preproc-gen installed. So each Python step gets its own copy of
    `preproc_gen/runtime`, as the package `runtime` beside its model.py. A repository then keeps
    working, unchanged, when preproc-gen is upgraded.

    Only the modules that the step needs are copied: those whose classes its settings name, and
    all that they import. That is why runtime modules must use relative imports for each other.
    """
    contents = {"1/model.py": (files("model_repo_templates") / "model.py").read_bytes()}
    # The settings name a class as ".guard:Guard". The pattern finds its module, here "guard".
    pending = ["triton_model", *re.findall(rf'"{CLASS_KEY}": "\.([\w.]+):', settings)]
    while pending:
        module = _read_runtime_module(pending.pop())
        if module and f"1/runtime/{module.path}" not in contents:
            contents[f"1/runtime/{module.path}"] = module.source
            pending += module.dependencies
    return contents


@dataclass(frozen=True)
class _RuntimeModule:
    """Holds one source file of the runtime, and the dotted names that it may need."""

    path: str
    source: bytes
    dependencies: Sequence[str]


@cache
def _read_runtime_module(name: str) -> _RuntimeModule | None:
    """Return the runtime's module of this dotted name, or None if the name is not a module."""
    root = files("preproc_gen") / "runtime"
    parts = name.split(".") if name else []
    if root.joinpath("/".join(parts)).is_dir():
        parts.append("__init__")
    path = "/".join(parts) + ".py"
    if not root.joinpath(path).is_file():
        return None
    source = root.joinpath(path).read_bytes()
    parent_package = name.rpartition(".")[0]
    dependencies = [parent_package]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level:
            # In pixels/resize.py, `from ..headers import x` has level 2 and comes from "headers".
            origin = parts[: -node.level]
            if node.module:
                origin.append(node.module)
            dependencies.append(".".join(origin))
            # In `from . import canvas`, the imported name is itself a module.
            dependencies += [".".join([*origin, alias.name]) for alias in node.names]
    return _RuntimeModule(path, source, dependencies)
