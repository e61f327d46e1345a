"""This module checks that settings are recovered from a transform, and verified against it."""

import json
import shlex
from pathlib import Path

from tests.support.commands import FEWER_CASES, cli, cli_json


def check_recovered(target, takes, planted):
    """Generate a pipeline from a transform, break it, and repair it with the fix from `verify`.

    `planted` is the flag that breaks the pipeline.
    """
    takes_flags = ["--takes", takes] if takes else []
    against = ["verify", "--against", target, *takes_flags]
    cli("generate", "--engine=python", FEWER_CASES, "--from", target, *takes_flags)
    cli(*against)
    manifest = json.loads(Path("model_repository/letterbox/manifest.json").read_text())
    Path("found.yaml").write_text(json.dumps(manifest["spec"]))
    cli("generate", "found.yaml", planted)
    fix = cli_json(*against, status=1)["cure"]
    cli("generate", "found.yaml", planted, *shlex.split(fix))
    cli(*against)
