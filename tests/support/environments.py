"""Other versions of DALI, installed once under .venvs."""

import os
import subprocess

from uv import find_uv_bin

from tests.support import ROOT


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True, cwd=ROOT)


def with_dali(version):
    """Environment variables under which this Python imports that DALI."""
    folder = ROOT / ".venvs" / f"dali-{version}"
    if not folder.is_dir():
        partial = folder.with_name(folder.name + "-partial")
        uv("pip", "install", "--target", partial, f"nvidia-dali-cuda120=={version}", "numpy<2")
        partial.rename(folder)
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
