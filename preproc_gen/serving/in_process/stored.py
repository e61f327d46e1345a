"""This module opens a repository's models from their own files."""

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
from preproc_gen.serving.in_process.python_backend import PythonModel
from preproc_gen.spec.files import read_bytes, real_path


class StoredModels:
    """Loads one pipeline's models, each when it is first needed.

    A network uses `threads` threads for each run, or every core if that is 0.
    """

    def __init__(self, repository: Path, manifest: Manifest, threads: int) -> None:
        self._repository, self._threads = real_path(repository), threads
        self._manifest = manifest
        self.configs = {model: configs.read_config(repository / model) for model in manifest.models}
        self._file_states = {model: self._file_state(model) for model in self.configs}
        # The keys include the process id, because a forked process must load its own networks.
        self._loaded: dict[tuple[int, str], Callable[[Host], Run]] = {}
        self._python_models: list[PythonModel] = []
        self._lock = threading.Lock()

    def _file_state(self, model: str) -> list[tuple[int, int]]:
        """Return the size and the modification time of each of a model's files."""
        names = [name for name in self._manifest.files if name.startswith(f"{model}/")]
        paths = filter(Path.exists, (self._repository / name for name in names))
        return [(path.stat().st_size, path.stat().st_mtime_ns) for path in paths]

    def open(self, model: str, host: Host) -> Run:
        """Start one instance of a model."""
        # A model that is loaded late must still belong to the config that was read at the start.
        if self._file_state(model) != self._file_states[model]:
            raise InputError(
                f"{self._repository} has changed since it was opened. Run the command again, or "
                "make a new client."
            )
        try:
            with self._lock:
                key = os.getpid(), model
                if key not in self._loaded:
                    self._loaded[key] = self._load(model, host)
                return self._loaded[key](host)
        except PreprocGenError:
            raise
        except Exception as error:  # Code that the user has edited may raise anything.
            missing = error.name if isinstance(error, ModuleNotFoundError) else None
            # A name with an underscore is one of the model's own modules, as `PythonModel` calls
            # its packages _triton_model_*. Any other name is a library.
            if missing and not missing.startswith("_"):
                raise SetupError(
                    f"'{model}' needs {missing}, which is not installed. Install it."
                ) from error
            raise InputError(
                f"The code of '{model}' does not load ({error!r}). Run `preproc-gen regenerate "
                "--force` to restore it."
            ) from error

    def unload(self) -> None:
        """Forget every loaded model, so that its memory is freed."""
        with self._lock:
            self._loaded.clear()
            while self._python_models:
                self._python_models.pop().unload()

    def _load(self, model: str, host: Host) -> Callable[[Host], Run]:
        """Load what a model's instances share, and return the function that starts an instance."""
        config, folder = self.configs[model], self._repository / model
        if config.backend == "python":
            self._python_models.append(PythonModel(config, folder / "1", host))
            return self._python_models[-1].open
        if config.backend == "onnxruntime":
            path = folder / "1" / (config.default_model_filename or "model.onnx")
            # Threads may share one session.
            run = session_run(open_session(path, self._threads))
            return lambda _: run
        if config.backend in BACKENDS:
            open_backend = BACKENDS[config.backend]
            return lambda _: open_backend(config, lambda path: read_bytes(folder / path))
        raise SetupError(
            f"'{model}' needs the backend '{config.backend}', which only Triton's container has. "
            "Serve it there, or generate the pipeline from an ONNX file."
        )
