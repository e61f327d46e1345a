"""stored/d292b26 holds what that release wrote. Never regenerate those files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from preproc_gen.client import Client
from preproc_gen.serving.server.local import LocalServer
from tests.support.commands import cli, cli_json, snapshot
from tests.support.images import encoded

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored" / "d292b26"
KINDS = ["base64", "clip", "python", "versions"]
MAGENTA = np.full((64, 64, 3), (255, 0, 170), np.uint8)
BOXES = [[0, 0, 32, 64], [32, 32, 64, 64]]


def unpacked(kind, folder):
    shutil.unpack_archive(STORED / kind / "repository.tar.xz", folder, filter="data")
    return folder / "repository"


def check_answers(client, kind):
    if kind in ("base64", "versions"):
        assert client.detect(encoded(MAGENTA))[0].boxes.tolist() == BOXES
    else:
        (found,) = client.preprocess([np.stack([MAGENTA] * 4) if kind == "clip" else MAGENTA])
        assert found.pixels.reshape(3, -1).mean(axis=1) == pytest.approx([1, 0, 2 / 3], abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_its_repository_is_served_verified_and_regenerated(kind, here):
    repository = unpacked(kind, here)
    assert not any(row["edited"] for row in cli_json("status", repository)["pipelines"])
    with Client.local(repository) as client:
        check_answers(client, kind)
    with LocalServer(repository) as server, Client(server.url, "stored") as client:
        check_answers(client, kind)
        assert cli_json("verify", repository, "--url", server.url)["ok"]
    cli("regenerate", repository)
    cli("generate", STORED / kind / "spec.yaml", "-o", "afresh")
    if kind == "versions":
        assert cli_json("verify", repository)["ok"]
    else:
        assert snapshot("afresh") == snapshot(repository)
