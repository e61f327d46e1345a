"""These tests open what earlier releases wrote, in tests/stored. Never write those files again."""

import json
import shutil

import numpy as np
import pytest

from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.client import Client, InputError
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.spec.model import FORMAT
from tests.support import ROOT, networks
from tests.support.commands import cli, cli_json, refusal, snapshot
from tests.support.images import encoded

STORED = ROOT / "tests" / "stored"
SAMPLES_FROM_0_1 = ["format1", "format1_detector"]
LATER_SAMPLES = sorted(
    f"{path.parent.parent.name}/{path.parent.name}" for path in STORED.glob("*/*/*.xz")
)
MAGENTA = np.full((64, 64, 3), (255, 0, 170), np.uint8)
BOXES = [[0, 0, 32, 64], [32, 32, 64, 64]]


def unpack(sample, folder):
    if sample in SAMPLES_FROM_0_1:
        return shutil.copytree(STORED / sample / "repository", folder / "repository")
    shutil.unpack_archive(STORED / sample / "repository.tar.xz", folder, filter="data")
    return folder / "repository"


def check_results(client, sample):
    kind = sample.rpartition("/")[2]
    if kind == "classifier":
        assert client.classify(encoded(MAGENTA))[0].labels == ["red", "blue", "green"]
    elif kind in ("clip", "python"):
        (result,) = client.preprocess([np.stack([MAGENTA] * 4) if kind == "clip" else MAGENTA])
        assert result.pixels.reshape(3, -1).mean(axis=1) == pytest.approx([1, 0, 2 / 3], abs=1e-4)
    elif kind == "format1":
        (result,) = client.preprocess(MAGENTA)
        assert result.pixels.shape == (3, 96, 128) and result.mask.sum() == 64 * 64
    else:
        (detections,) = client.detect(encoded(MAGENTA))
        assert (detections.labels, detections.boxes.tolist()) == (["red", "blue"], BOXES)
        if kind == "stages":
            assert [top.labels[0] for top in detections.stages["colour"]] == ["red", "red"]


def flattened(content, prefix=""):
    """Return the values of nested dicts by their dotted paths."""
    if isinstance(content, list) and content and isinstance(content[0], dict):
        content = dict(enumerate(content))
    if not isinstance(content, dict):
        return {prefix: content}
    return {
        key: value
        for name, inner in content.items()
        for key, value in flattened(inner, f"{prefix}.{name}").items()
    }


def stored_settings(repository):
    """Return every stored setting of every version, by its path."""
    manifests = sorted(repository.glob("*/manifest.json"))
    specs = {path.parent.name: json.loads(path.read_text())["spec"] for path in manifests}
    return {key: value for key, value in flattened(specs).items() if not key.endswith(".format")}


def test_every_release_has_samples():
    assert {sample.partition("/")[0] for sample in LATER_SAMPLES} == {"d292b26", "64fcfa4"}


@pytest.mark.parametrize("sample", [*SAMPLES_FROM_0_1, *LATER_SAMPLES])
def test_regenerating_keeps_every_setting_and_the_results(sample, here):
    repository = unpack(sample, here)
    assert not any(row["edited"] for row in cli_json("status", repository)["pipelines"])
    before = stored_settings(repository)
    if sample in SAMPLES_FROM_0_1:
        with pytest.raises(InputError, match="preproc-gen regenerate"):
            Client.local(repository)
        assert "preproc-gen regenerate" in refusal("verify", repository)
    else:
        with Client.local(repository) as client:
            check_results(client, sample)

    cli("regenerate", repository)
    after = stored_settings(repository)
    changed = {key for key in before if after[key] != before[key]}
    # Before release 0.3, a DALI graph made the guard's checks itself.
    assert all(key.endswith(".guard") and "64fcfa4" not in sample for key in changed)
    spec = find_manifest(repository, None).spec
    assert spec.format == FORMAT
    # New pipelines are fused by default, but a stored one keeps its setting.
    assert not spec.model or spec.model.fuse == sample.endswith("/fused")
    with Client.local(repository) as client:
        check_results(client, sample)
    regenerated = snapshot(repository)
    cli("regenerate", repository)
    assert snapshot(repository) == regenerated


@pytest.mark.parametrize("sample", [*SAMPLES_FROM_0_1, *LATER_SAMPLES])
def test_a_stored_spec_file_still_generates_its_pipeline(sample, here):
    cli("generate", STORED / sample / "spec.yaml")
    with Client.local("model_repository") as client:
        check_results(client, sample)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sample", ["d292b26/base64", *(name for name in LATER_SAMPLES if "64fcfa4" in name)]
)
def test_a_stored_repository_serves_unchanged(sample, here):
    repository = unpack(sample, here)
    before = snapshot(repository)
    with LocalServer(repository) as server, Client(server.url) as client:
        check_results(client, sample)
        if sample in ("64fcfa4/fused", "64fcfa4/stages"):
            assert cli_json("verify", repository, "--url", server.url)["ok"]
    assert snapshot(repository) == before


def test_regenerating_keeps_edits_and_other_weights_unless_forced(here):
    repository = unpack("format1_detector", here)
    networks.colour_detector(repository / "stored_model" / "1" / "model.onnx", gain=0)
    before = snapshot(repository)
    assert "is not the model" in refusal("regenerate", repository)
    assert snapshot(repository) == before
    cli("regenerate", repository, "--force")
    (repository / "stored" / "config.pbtxt").write_text("# mine")
    assert "You have edited" in refusal("regenerate", repository)
    assert "generate" in refusal("regenerate", here)
