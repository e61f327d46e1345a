"""stored/ holds what each format's first release wrote. Never regenerate those files."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import cli, cli_json

FORMATS = sorted(Path(__file__).with_name("stored").iterdir())


def includes(whole, part):
    if isinstance(part, dict):
        return all(includes(whole[key], value) for key, value in part.items())
    return whole == part


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_a_stored_repository_serves_and_its_spec_means_the_same(stored, here):
    repository = shutil.copytree(stored / "repository", here / "models")
    report = cli_json("verify", repository, "--serve")
    assert report["ok"] and report["notes"] == []
    manifest = repository / "stored" / "manifest.json"
    before = json.loads(manifest.read_text())["spec"]
    cli("generate", stored / "spec.yaml", "-o", repository)
    del before["format"]
    assert includes(json.loads(manifest.read_text())["spec"], before)
