"""stored/ holds what each format's first release wrote. Never regenerate those files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from preproc_gen.client import Client
from tests.support import networks
from tests.support.commands import cli, cli_json, refusal, snapshot
from tests.support.images import encoded
from tests.support.servers import serving

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored"
FORMATS = sorted(STORED.glob("format*"))
MAGENTA = encoded(np.full((64, 64, 3), (255, 0, 170), np.uint8))
FOUND = {"labels": ["red", "blue"], "boxes": [[0, 0, 32, 64], [32, 32, 64, 64]]}


def stored_spec(repository):
    return json.loads((repository / "stored" / "manifest.json").read_text())["spec"]


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_a_stored_repository_opens_and_one_command_cures_it(stored, here):
    repository = shutil.copytree(stored / "repository", here / "my models")
    before = stored_spec(repository)
    with serving(repository, stderr=-2) as server:
        assert f"`preproc-gen regenerate '{repository}'`" in server.banner
        # With its files and, for the other one, from the server alone.
        folder = [repository] if before["model"] else []
        report = cli_json("verify", *folder, "--url", server.url, "--name=stored", status=1)
        assert [problem["cause"] for problem in report["problems"]] == ["regenerate"]
        assert len(report["cases"]) > 13 and all(case["ok"] for case in report["cases"][1:])
        if before["model"]:
            (found,) = Client(server.url, "stored").detect(MAGENTA)
            assert {"labels": found.labels, "boxes": found.boxes.tolist()} == FOUND
    cli("regenerate", repository)
    # The checks that its graph made are now the guard's.
    before["serving"]["guard"] = True
    assert stored_spec(repository) == before
    assert cli_json("verify", repository, "--serve")["notes"] == []
    cli("generate", stored / "spec.yaml", "-o", "afresh")
    assert snapshot("afresh") == snapshot(repository)


def test_regenerating_keeps_edits_and_other_weights_unless_forced(here):
    repository = shutil.copytree(STORED / "format1_detector" / "repository", here / "models")
    networks.colour_detector(repository / "stored_model" / "1" / "model.onnx", gain=0)
    before = snapshot(repository)
    assert "is not the model" in refusal("regenerate", repository)
    assert snapshot(repository) == before
    cli("regenerate", repository, "--force")
    (repository / "stored" / "config.pbtxt").write_text("# mine")
    assert "You have edited" in refusal("regenerate", repository)
    assert "generate" in refusal("regenerate", here)
