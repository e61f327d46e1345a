"""This module finds tritonserver, and checks that this Python can run its Python backend.

The Python backend runs each model instance in a process called a stub, which embeds Python.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from preproc_gen.protocol.errors import SetupError

STAND_IN_BACKENDS = ("dali", "onnxruntime")
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_INSTALL_ADVICE = "Under Python 3.10 to 3.12, in the project's folder, run: pip install '.[serve]'"


@dataclass(frozen=True)
class Installation:
    """Holds the folder of the tritonserver in the nvidia-pytriton wheel."""

    root: Path

    @classmethod
    def find(cls) -> "Installation":
        """Return the installed server, or raise `SetupError` if it is missing or cannot run."""
        package = find_spec("pytriton")
        if package is None or package.origin is None:
            raise SetupError(
                "Serving needs the 'serve' extra (nvidia-pytriton), which is not installed. "
                f"{_INSTALL_ADVICE}"
            )
        if int(np.__version__.partition(".")[0]) >= 2:
            raise SetupError(
                f"The local Triton needs numpy<2, but numpy {np.__version__} is installed. With "
                f"numpy 2 it silently corrupts tensors. {_INSTALL_ADVICE}"
            )
        installation = cls(Path(package.origin).parent / "tritonserver")
        installation._check_stub()
        return installation

    @property
    def executable(self) -> Path:
        """Return the path of the tritonserver program."""
        return self.root / "bin" / "tritonserver"

    @property
    def _stub(self) -> Path:
        return self.root / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"

    def _check_stub(self) -> None:
        """Raise `SetupError` if the stub cannot start. Triton itself would hang in that case."""
        if not self._stub.exists():
            raise SetupError(
                f"The installed nvidia-pytriton does not support Python {_PYTHON}. "
                f"{_INSTALL_ADVICE}"
            )
        # With this variable, the loader lists the stub's libraries and does not run it.
        environment = self.environment(Path(sys.prefix)) | {"LD_TRACE_LOADED_OBJECTS": "1"}
        listing = subprocess.run([self._stub], env=environment, capture_output=True, text=True)
        missing = [line.split()[0] for line in listing.stdout.splitlines() if "not found" in line]
        if listing.returncode:
            # The loader's error names the file that it could not use.
            missing.append(listing.stderr.partition("libraries: ")[2].strip())
        if missing:
            raise SetupError(
                "Triton's Python backend needs a library that is missing or broken "
                f"({', '.join(missing)}). Install it (on Debian or Ubuntu: apt install "
                f"libpython{_PYTHON}), or use a Python built with --enable-shared."
            )

    def environment(self, python: Path) -> dict[str, str]:
        """Return the variables with which the stub uses the Python environment in this folder."""
        environment = dict(os.environ)
        environment.pop("PYTHONHOME", None)
        first_entries = {
            # The embedded interpreter finds its environment by the first python on the PATH.
            "PATH": [str(python / "bin")],
            "LD_LIBRARY_PATH": [
                sysconfig.get_config_var("LIBDIR"),
                str(self.root.parent.parent / "nvidia_pytriton.libs"),
            ],
        }
        for name, folders in first_entries.items():
            environment[name] = os.pathsep.join(filter(None, [*folders, environment.get(name)]))
        return environment

    def install_backends(self, folder: Path) -> None:
        """Fill a backend directory with the Python backend and the stand-ins."""
        # These are copies, because Triton refuses symbolic links.
        shutil.copytree(self.root / "backends" / "python", folder / "python")
        shutil.copy(self._stub, folder / "python")
        for name in STAND_IN_BACKENDS:
            (folder / name).mkdir()
            source = files("preproc_gen.serving.server") / "backends" / name / "model.py"
            (folder / name / "model.py").write_bytes(source.read_bytes())

    def install_python(self, folder: Path) -> None:
        """Create a Python environment that imports exactly the packages that this process does.

        The stub ignores PYTHONPATH and the user's site-packages. Without this environment, it
        could run another version of DALI than the command that started it.
        """
        venv.create(folder, symlinks=True)
        # The first entry is only the script's folder. Bytes keep any character of a path intact.
        import_paths = [os.fsencode(path) for path in sys.path[1:]]
        # Python runs each line of a .pth file that begins with `import`.
        (folder / "lib" / f"python{_PYTHON}" / "site-packages" / "owner.pth").write_text(
            # Importing a model must leave its repository unchanged.
            "import sys; sys.dont_write_bytecode = True\n"
            f"import os, site; list(map(site.addsitedir, map(os.fsdecode, {import_paths!r})))\n"
        )
