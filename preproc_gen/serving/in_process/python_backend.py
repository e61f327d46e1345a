"""A stored model of Triton's Python backend, run from its own code in this process."""

import builtins
import sys
import types
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import FileFinder, SourceFileLoader
from pathlib import Path

import numpy as np
from google.protobuf import json_format
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.runtime.operation import Host, Run, Tensors
from preproc_gen.serving.in_process import backend_utils


@dataclass(frozen=True)
class PythonModel:
    config: pb.ModelConfig
    model_class: type

    def open(self, host: Host) -> Run:
        instance = self.model_class()
        config = json_format.MessageToJson(
            self.config, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )
        name = self.config.name
        instance.initialize(
            {
                "model_config": config,
                "model_name": name,
                "shares_process": "true",
                "model_instance_name": f"{name}_{host.instance}",
            }
        )

        def run(inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
            tensors = [backend_utils.Tensor(*each) for each in inputs.items()]
            (reply,) = instance.execute([backend_utils.Request(name, tensors, list(wanted))])
            return reply.as_tensors()

        return run


class _Loader(SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        package = sys.modules[module.__name__.partition(".")[0]]
        vars(module)["__builtins__"] = vars(package)["__builtins__"]
        # From the source each time, so that no bytecode is left in the repository.
        exec(compile(self.get_data(self.path), self.path, "exec", dont_inherit=True), vars(module))


def load_class(folder: Path, host: Host) -> type:
    """Its TritonPythonModel.

    Triton gives each model a process, in which its folder's modules are top-level ones. Here many
    share a process, so each folder becomes a package of its own, and imports are led there.
    """
    package, utils = f"_triton_model_{uuid.uuid4().hex}", backend_utils.for_host(host)
    own = {path.name.removesuffix(".py") for path in folder.iterdir()}

    def own_import(
        name: str,
        scope: Mapping[str, object] | None = None,
        local_scope: Mapping[str, object] | None = None,
        names: Sequence[str] = (),
        level: int = 0,
    ) -> object:
        first = name.partition(".")[0]
        if name == "triton_python_backend_utils":
            return utils
        if level or first not in own:
            return __import__(name, scope, local_scope, names, level)
        module = __import__(f"{package}.{name}", fromlist=names)
        return module if names else getattr(module, first)

    for each in (folder, *filter(Path.is_dir, folder.rglob("*"))):
        sys.path_importer_cache[str(each)] = FileFinder(str(each), (_Loader, [".py"]))
    root = sys.modules[package] = types.ModuleType(package)
    root.__path__ = [str(folder)]
    vars(root)["__builtins__"] = vars(builtins) | {"__import__": own_import}
    return import_module(f"{package}.model").TritonPythonModel
