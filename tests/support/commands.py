"""Running the command line, in this process or as a real one."""

import json
import sys
import time
from pathlib import Path

from click.testing import CliRunner

from preproc_gen.cli import main

PROGRAM = str(Path(sys.executable).with_name("preproc-gen"))
# Leaves out the largest of verify's images, which take most of its time.
FEWER_CASES = "--set=limits.megapixels=0.5"


def cli(*arguments, status=0):
    """A traceback fails the test, as does another exit status."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def refusal(*arguments, status=2):
    return cli(*arguments, status=status).stderr


def generate(repository, name, *flags):
    """With one instance, so that a server with many pipelines starts sooner."""
    return cli("generate", "-o", repository, "--name", name, "--set", "serving.instances=1", *flags)


def snapshot(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
