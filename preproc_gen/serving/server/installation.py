"""Finding tritonserver, and checking that this Python can host its models."""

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
_INSTALL = "Under Python 3.10 to 3.12, in the project's folder, run: pip install '.[serve]'"


@dataclass(frozen=True)
class Installation:
    root: Path

    @classmethod
    def find(cls) -> "Installation":
        package = find_spec("pytriton")
        if package is None or package.origin is None:
            raise SetupError(f"Serving needs the 'serve' extra (nvidia-pytriton). {_INSTALL}")
        if int(np.__version__.partition(".")[0]) >= 2:
            raise SetupError(
                f"numpy {np.__version__} is installed, and with numpy 2 this Triton silently "
                f"corrupts tensors; it needs numpy<2. {_INSTALL}"
            )
        installation = cls(Path(package.origin).parent / "tritonserver")
        installation._check_stub()
        return installation

    @property
    def executable(self) -> Path:
        return self.root / "bin" / "tritonserver"

    @property
    def _stub(self) -> Path:
        return self.root / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"

    def _check_stub(self) -> None:
        """A stub that cannot start would hang the server."""
        if not self._stub.exists():
            raise SetupError(f"This nvidia-pytriton does not support Python {_PYTHON}. {_INSTALL}")
        # The loader lists the libraries and exits, without running the program.
        environment = self.environment(Path(sys.prefix)) | {"LD_TRACE_LOADED_OBJECTS": "1"}
        listing = subprocess.run([self._stub], env=environment, capture_output=True, text=True)
        missing = [line.split()[0] for line in listing.stdout.splitlines() if "not found" in line]
        if listing.returncode:
            # The loader's own words name the file that it could not use.
            missing.append(listing.stderr.partition("libraries: ")[2].strip())
        if missing:
            raise SetupError(
                "Triton's Python backend needs a library that is missing or broken "
                f"({', '.join(missing)}). Install it (on Debian or Ubuntu: apt install "
                f"libpython{_PYTHON}), or use a Python built with --enable-shared."
            )

    def environment(self, python: Path) -> dict[str, str]:
        environment = dict(os.environ)
        environment.pop("PYTHONHOME", None)
        prefixes = {
            # The embedded interpreter finds its environment by the first python on the PATH.
            "PATH": [str(python / "bin")],
            "LD_LIBRARY_PATH": [
                sysconfig.get_config_var("LIBDIR"),
                str(self.root.parent.parent / "nvidia_pytriton.libs"),
            ],
        }
        for name, folders in prefixes.items():
            environment[name] = os.pathsep.join(filter(None, [*folders, environment.get(name)]))
        return environment

    def install_backends(self, folder: Path) -> None:
        # Copies, because Triton refuses symbolic links.
        shutil.copytree(self.root / "backends" / "python", folder / "python")
        shutil.copy(self._stub, folder / "python")
        for name in STAND_IN_BACKENDS:
            (folder / name).mkdir()
            source = files("preproc_gen.serving.server") / "backends" / name / "model.py"
            (folder / name / "model.py").write_bytes(source.read_bytes())

    def install_python(self, folder: Path) -> None:
        """An environment for the stub that sees exactly this process's packages.

        The stub ignores PYTHONPATH and the user's packages, so it could run another DALI.
        """
        venv.create(folder, symlinks=True)
        packages = list(map(os.fsencode, sys.path[1:]))
        (folder / "lib" / f"python{_PYTHON}" / "site-packages" / "owner.pth").write_text(
            # Importing a model must leave its repository unchanged.
            "import sys; sys.dont_write_bytecode = True\n"
            f"import os, site; list(map(site.addsitedir, map(os.fsdecode, {packages!r})))\n"
        )
