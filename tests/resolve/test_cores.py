"""These tests check how `--cores` sets instances and threads, on a machine of any size."""

import pytest

from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.resolve.loading import spec_from
from tests.support.commands import cli, snapshot


@pytest.mark.parametrize(
    ("machine", "settings", "expected"),
    [
        (1, {}, (1, 1, 1)),
        (6, {}, (6, 6, 1)),
        (96, {}, (8, 8, 1)),
        (2, {"cores": 24}, (24, 24, 1)),
        (6, {"device": "gpu"}, (6, 1, 6)),
        (6, {"instances": 3}, (6, 3, 1)),
        (6, {"cores": 2, "threads": 4}, (2, 2, 4)),
        (6, {"instances": 2, "threads": 4}, (None, 2, 4)),
    ],
)
def test_the_cores_decide_the_instances_and_threads_that_are_not_set(
    machine, settings, expected, monkeypatch
):
    monkeypatch.setattr("loky.cpu_count", lambda: machine)
    serving = spec_from({"serving": settings}).serving
    assert (serving.cores, serving.instances, serving.threads) == expected


def test_regenerating_on_another_machine_changes_nothing(here, monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 3)
    cli("generate", "-o", "models", "--engine=python")
    before = snapshot("models")
    monkeypatch.setattr("loky.cpu_count", lambda: 7)
    cli("regenerate", "models")
    assert snapshot("models") == before
    assert find_manifest(here / "models", None).spec.serving.cores == 3
