"""The Python engine. Its code is in model_repo_templates/preprocess."""

import importlib.util
import sys
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen import configs, tensors
from preproc_gen.engines.engine import Reader
from preproc_gen.engines.python.settings import settings_file
from preproc_gen.errors import InputError
from preproc_gen.files import python_files
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec

_TEMPLATE, _PACKAGE = "model_repo_templates.preprocess", "1/preprocessing/"


class PythonInProcess:
    description = "the Python engine in this process"
    device = "cpu"
    version = None

    def __init__(self, spec: Spec, package: Mapping[str, bytes]) -> None:
        self._names = [output.name for output in signatures.preprocess_outputs(spec)]
        try:
            self._pipeline = _pipeline_in(package)
        except ModuleNotFoundError:
            raise
        except Exception as error:  # Edited code may raise anything.
            raise InputError(
                f"The code of '{tensors.preprocess_model(spec.stem)}' does not load ({error!r}). "
                "Run `preproc-gen regenerate --force`."
            ) from error

    def run(self, inputs: Mapping[str, Sequence[np.ndarray]]) -> list[dict[str, np.ndarray]]:
        try:
            return self._pipeline.run(inputs, self._names)
        except ValueError as error:
            raise RuntimeError(str(error)) from error


def _pipeline_in(package: Mapping[str, bytes]) -> Any:
    """Imported under a name of its own, since each repository has its own copy."""
    name = f"preprocessing_{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as folder:
        for file, data in package.items():
            (Path(folder) / file).write_bytes(data)
        found: Any = importlib.util.spec_from_file_location(name, Path(folder) / "__init__.py")
        module = sys.modules[name] = importlib.util.module_from_spec(found)
        try:
            found.loader.exec_module(module)
            return module.Pipeline()
        finally:
            for loaded in [each for each in sys.modules if each.startswith(name)]:
                del sys.modules[loaded]


class PythonEngine:
    def lacks(self, spec: Spec) -> str | None:
        return None

    def config(self, spec: Spec) -> pb.ModelConfig:
        serving = spec.serving
        config = configs.declare(
            tensors.preprocess_model(spec.stem),
            1 if -1 in spec.extent and not serving.dynamic_batching else serving.max_batch_size,
            signatures.preprocess_inputs(spec),
            [*signatures.preprocess_outputs(spec), *signatures.levels(spec)],
        )
        config.backend = "python"
        configs.add_instances(config, "cpu", serving.instances)
        if serving.dynamic_batching:
            config.input[0].allow_ragged_batch = True
            configs.merge_requests(config, serving.queue_delay_microseconds)
        return config

    def files(self, spec: Spec) -> dict[str, bytes]:
        return python_files(_TEMPLATE) | {
            f"{_PACKAGE}headers.py": (files("preproc_gen") / "headers.py").read_bytes(),
            f"{_PACKAGE}settings.json": settings_file(spec),
        }

    def requirements(self) -> list[str]:
        return (files(_TEMPLATE) / "requirements.txt").read_text("utf-8").splitlines()

    def open(self, spec: Spec, read: Reader) -> PythonInProcess:
        paths = [path for path in self.files(spec) if path.startswith(_PACKAGE)]
        return PythonInProcess(spec, {path.removeprefix(_PACKAGE): read(path) for path in paths})

    def cpu_twin(self, path: str, data: bytes) -> bytes:
        return data

    def known_faults(self, spec: Spec, read: Reader | None) -> list[str]:
        return []

    def warnings(self, config: pb.ModelConfig) -> list[str]:
        return []

    def versions(self, spec: Spec) -> dict[str, str]:
        return {}
