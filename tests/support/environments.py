"""This module installs other versions of DALI under .venvs, each of them only once."""

import fcntl
import os
import subprocess

from uv import find_uv_bin

from tests.support import ROOT


def uv(*arguments):
    """Run uv in the project's root, and fail if it fails."""
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True, cwd=ROOT)


def _once(name, fill):
    """Return the folder .venvs/NAME. If it is missing, `fill` is called to create its content."""
    folder = (ROOT / ".venvs").resolve() / name
    folder.parent.mkdir(exist_ok=True)
    with folder.with_name(name + ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            partial = folder.with_name(name + "-partial")
            fill(partial)
            partial.rename(folder)
    return folder


def with_dali(version):
    """Return environment variables under which this Python imports that version of DALI."""
    packages = ["--compile-bytecode", f"nvidia-dali-cuda120=={version}", "numpy<2"]
    folder = _once(f"dali-{version}", lambda to: uv("pip", "install", "--target", to, *packages))
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
