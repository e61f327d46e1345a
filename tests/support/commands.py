"""This module runs the command line in the test's process, and inspects what it wrote."""

import json
import sys
import time
from pathlib import Path

from click.testing import CliRunner

from preproc_gen.cli import main

PROGRAM = str(Path(sys.executable).with_name("preproc-gen"))
# This flag leaves out the largest of verify's images, which take most of its time.
FEWER_CASES = "--set=limits.megapixels=0.5"


def cli(*arguments, status=0):
    """Run a command, and return click's result. A traceback or another status fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cli_json(*arguments, status=0):
    """Run a command with --json, and return what it printed, parsed."""
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def refusal(*arguments, status=2):
    """Run a command that must fail with this exit status, and return its error message."""
    return cli(*arguments, status=status).stderr


def generate(repository, name, *flags):
    """Generate a pipeline with one instance of each step, so that a server starts sooner."""
    return cli("generate", "-o", repository, "--name", name, "--set", "serving.instances=1", *flags)


def snapshot(folder):
    """Return the content of every file below a folder, by its relative path."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


def eventually(condition, seconds=60):
    """Wait until `condition()` is true, and fail the test if that takes too long."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
