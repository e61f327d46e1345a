import random

import pytest

from preproc_gen.serving.server.local import LocalServer
from tests.support import handwritten
from tests.support.commands import cli, cli_json
from tests.support.handwritten import FAULTS

pytestmark = pytest.mark.slow


def _mixtures():
    chance, found = random.Random(6), []
    for count in (2,) * 6 + (3,) * 6:
        faults = set(chance.sample(FAULTS, count))
        # One-sided padding has no odd pixel to misplace.
        while faults >= {"padding_sides", "odd_padding_side"} or faults in found:
            faults = set(chance.sample(FAULTS, count))
        found.append(faults)
    return ["-".join(sorted(faults)) for faults in found]


PLANTED = [*FAULTS, *_mixtures()]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    repository = tmp_path_factory.mktemp("faults")
    handwritten.add_dali(repository, "usual", handwritten.usual_recipe())
    for name in ("faultless", *PLANTED):
        handwritten.add_dali(repository, name, handwritten.letterbox(name.split("-")))
    with LocalServer(repository) as server:
        yield server.url


def causes(url, model, status=1):
    report = cli_json(
        "audit", "--url", url, "--model", model, "--preset=ultralytics", status=status
    )
    return sorted(finding["cause"] for finding in report["findings"])


def test_a_faultless_graph_has_no_finding(url):
    assert causes(url, "faultless", status=0) == []


def test_the_usual_recipe_has_four_faults(url):
    expected = ["antialias", "odd_padding_side", "size_rounding", "subpixel_scale"]
    assert causes(url, "usual") == expected


def test_a_finding_gives_evidence_weight_and_cure(url):
    text = cli("audit", "--url", url, "--model", "usual", "--preset=ultralytics", status=1).stdout
    assert "640x427: top 107 for 106" in text
    assert 'Cure: pass rounding="truncate" to crop' in text
    assert "Severity medium" in text


@pytest.mark.parametrize("name", PLANTED)
def test_exactly_the_planted_faults_are_named(url, name):
    assert causes(url, name) == name.split("-")
