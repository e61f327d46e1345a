"""Recovering a transform, and holding pipelines to it."""

import json
import shlex
from pathlib import Path

from tests.support.commands import FEWER_CASES, cli, cli_json


def check_recovered(target, takes, planted):
    """`planted` is one flag that makes the pipeline wrong. Its printed cure must undo it."""
    given = ["--takes", takes] if takes else []
    against = ["verify", "--against", target, *given]
    cli("generate", "--engine=python", FEWER_CASES, "--from", target, *given)
    cli(*against)
    manifest = json.loads(Path("model_repository/letterbox/manifest.json").read_text())
    Path("found.yaml").write_text(json.dumps(manifest["spec"]))
    cli("generate", "found.yaml", planted)
    cure = cli_json(*against, status=1)["cure"]
    cli("generate", "found.yaml", planted, *shlex.split(cure))
    cli(*against)
