"""Other versions of DALI, and the released preproc-gen, each unpacked once under .venvs."""

import fcntl
import os
import subprocess
import sys
import tarfile
from io import BytesIO

import pytest
from uv import find_uv_bin

from tests.support import ROOT

FIRST_RELEASE, SECOND_RELEASE = "7f51ddf", "d292b26"


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True, cwd=ROOT)


def _once(name, fill):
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
    """Environment variables under which this Python imports that DALI."""
    packages = ["--compile-bytecode", f"nvidia-dali-cuda120=={version}", "numpy<2"]
    folder = _once(f"dali-{version}", lambda to: uv("pip", "install", "--target", to, *packages))
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}


def run_released(program, *arguments, release=FIRST_RELEASE):
    """The output of a Python program that imports the released package in place of this one."""

    def unpack(folder):
        command = ["git", "archive", release, "preproc_gen", "model_repo_templates"]
        done = subprocess.run(command, cwd=ROOT, capture_output=True)
        if done.returncode:
            pytest.skip(f"the released commit {release} is not in this clone")
        with tarfile.open(fileobj=BytesIO(done.stdout)) as archive:
            archive.extractall(folder, filter="data")

    folder = _once(f"release-{release}", unpack)
    check = f"import preproc_gen; assert preproc_gen.__file__.startswith({str(folder)!r})\n"
    command = [sys.executable, "-c", check + program, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def generate_released(repository, pipelines):
    """`pipelines` has the flags for each name."""
    program = f"""
from preproc_gen.cli import main
for name, flags in {pipelines!r}.items():
    main(["generate", "-o", {str(repository)!r}, "--name", name, *flags], standalone_mode=False)
"""
    run_released(program)
    return repository
