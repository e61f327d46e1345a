"""A repository's models, opened from their own files."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from preproc_gen.build.engines.registry import BACKENDS
from preproc_gen.build.repository.manifest import Manifest
from preproc_gen.models.network_file import open_session, session_run
from preproc_gen.protocol import configs
from preproc_gen.protocol.errors import InputError, PreprocGenError, SetupError
from preproc_gen.runtime.operation import Host, Run
from preproc_gen.serving.in_process.python_backend import PythonModel, load_class
from preproc_gen.spec.files import read_bytes, real_path


class StoredModels:
    """One pipeline's. A network gets `threads` for each run, or with 0 every core."""

    def __init__(self, repository: Path, manifest: Manifest, threads: int) -> None:
        self._repository, self._threads = real_path(repository), threads
        self.manifest = manifest
        self.configs = {
            model: configs.read_config(repository / model) for model in self.manifest.models
        }
        self._stamps = {model: self._stamp(model) for model in self.configs}
        self._loaded: dict[tuple[int, str], Callable[[Host], Run]] = {}
        self._loading = threading.Lock()

    def _stamp(self, model: str) -> list[tuple[int, int]]:
        paths = [
            self._repository / each for each in self.manifest.files if each.startswith(f"{model}/")
        ]
        return [(each.stat().st_size, each.stat().st_mtime_ns) for each in paths if each.exists()]

    def open(self, model: str, host: Host) -> Run:
        # A model is loaded when it is first needed, and must still be the one that was found.
        if self._stamp(model) != self._stamps[model]:
            raise InputError(
                f"{self._repository} has changed since it was opened. Run the command again, or "
                "make a new client."
            )
        try:
            with self._loading:
                key = os.getpid(), model
                if key not in self._loaded:
                    self._loaded[key] = self._load(model, host)
                return self._loaded[key](host)
        except PreprocGenError:
            raise
        except Exception as error:  # Edited code may raise anything.
            missing = error.name if isinstance(error, ModuleNotFoundError) else None
            if missing and not missing.startswith("_"):
                raise SetupError(f"'{model}' needs {missing}, which is not installed.") from error
            raise InputError(
                f"The code of '{model}' does not load ({error!r}). Run `preproc-gen regenerate "
                "--force`."
            ) from error

    def _load(self, model: str, host: Host) -> Callable[[Host], Run]:
        config, folder = self.configs[model], self._repository / model
        if config.backend == "python":
            return PythonModel(config, load_class(folder / "1", host)).open
        if config.backend == "onnxruntime":
            path = folder / "1" / (config.default_model_filename or "model.onnx")
            # Threads may share a session.
            run = session_run(open_session(path, self._threads))
            return lambda _: run
        if config.backend in BACKENDS:
            return lambda _: BACKENDS[config.backend](
                config, lambda path: read_bytes(folder / path)
            )
        raise SetupError(
            f"'{model}' needs the {config.backend or 'missing'} backend, which only Triton's "
            "container has. Serve it there, or generate the pipeline from an ONNX file."
        )
