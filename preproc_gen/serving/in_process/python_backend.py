"""This module runs a stored model of Triton's Python backend, from its own code, in this process.

Triton gives each model a process, in which the modules in the model's folder are top-level modules.
Here many models share one process, and several have a module named `runtime`, perhaps from
different releases. So each folder becomes a package with a unique name, and the folder's code gets
an `__import__` that redirects its top-level imports into that package.
"""

import builtins
import sys
import types
import uuid
from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from importlib.machinery import FileFinder, SourceFileLoader
from pathlib import Path
from typing import Protocol

import numpy as np
from google.protobuf import json_format
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.runtime.operation import Host, Run, Tensors
from preproc_gen.serving.in_process import backend_utils


class _Instance(Protocol):
    """Describes a TritonPythonModel."""

    def initialize(self, args: dict[str, str]) -> None: ...

    def execute(self, requests: list[backend_utils.Request]) -> list[backend_utils.Response]: ...


class PythonModel:
    """Holds the imported code of one model, and the instances that were opened from it."""

    def __init__(self, config: pb.ModelConfig, folder: Path, host: Host) -> None:
        self._config = config
        self._package = f"_triton_model_{uuid.uuid4().hex}"
        self._instances: list[_Instance] = []
        _create_package(self._package, folder, host)
        self._model_class = import_module(f"{self._package}.model").TritonPythonModel

    def open(self, host: Host) -> Run:
        """Start an instance, and return the function that runs one request on it."""
        name = self._config.name
        config_json = json_format.MessageToJson(
            self._config,
            preserving_proto_field_name=True,
            always_print_fields_with_no_presence=True,
        )
        instance: _Instance = self._model_class()
        instance.initialize(
            {
                "model_config": config_json,
                "model_name": name,
                "model_instance_name": f"{name}_{host.instance}",
                # This tells the code to leave the settings of OpenCV and Pillow alone.
                "shares_process": "true",
            }
        )
        self._instances.append(instance)

        def run(inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
            tensors = [backend_utils.Tensor(key, values) for key, values in inputs.items()]
            (response,) = instance.execute([backend_utils.Request(name, tensors, list(wanted))])
            return response.as_tensors()

        return run

    def unload(self) -> None:
        """Finalise the instances, and remove the model's modules from this process."""
        while self._instances:
            # As in Triton, a model need not have this method.
            if finalize := getattr(self._instances.pop(), "finalize", None):
                finalize()
        for module_name in list(sys.modules):
            if module_name.partition(".")[0] == self._package:
                del sys.modules[module_name]


class _Loader(SourceFileLoader):
    """Loads a module of a model's folder with that folder's own `__import__`."""

    def exec_module(self, module: types.ModuleType) -> None:
        package = sys.modules[module.__name__.partition(".")[0]]
        vars(module)["__builtins__"] = vars(package)["__builtins__"]
        # Compiling the source each time leaves no bytecode in the repository.
        exec(compile(self.get_data(self.path), self.path, "exec", dont_inherit=True), vars(module))


def _create_package(package_name: str, folder: Path, host: Host) -> None:
    """Make the folder importable as a package of the given name."""
    triton_utils = backend_utils.for_host(host)
    local_modules = {path.name.removesuffix(".py") for path in folder.iterdir()}

    def redirected_import(
        name: str,
        global_scope: Mapping[str, object] | None = None,
        local_scope: Mapping[str, object] | None = None,
        from_list: Sequence[str] = (),
        level: int = 0,
    ) -> object:
        if name == "triton_python_backend_utils":
            return triton_utils
        top_level_name = name.partition(".")[0]
        is_relative = level != 0
        if is_relative or top_level_name not in local_modules:
            return __import__(name, global_scope, local_scope, from_list, level)
        module = __import__(f"{package_name}.{name}", fromlist=from_list)
        # `import a.b` binds `a`, and `from a.b import c` reads from `a.b`.
        return module if from_list else getattr(module, top_level_name)

    # Python looks in this cache for the finder of each folder, and so uses `_Loader` for these.
    for path in (folder, *filter(Path.is_dir, folder.rglob("*"))):
        sys.path_importer_cache[str(path)] = FileFinder(str(path), (_Loader, [".py"]))
    package = types.ModuleType(package_name)
    package.__path__ = [str(folder)]
    vars(package)["__builtins__"] = vars(builtins) | {"__import__": redirected_import}
    sys.modules[package_name] = package
