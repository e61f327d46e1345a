"""These tests run the graphs under the versions of DALI that Triton's containers have."""

import json
import subprocess
import sys

import pytest

from preproc_gen.build.engines.dali.build import build_model
from preproc_gen.build.engines.dali.runner import DALI_VERSION
from preproc_gen.resolve.loading import spec_from
from tests.support import ROOT, corpus, exhaustive
from tests.support.commands import PROGRAM, cli, refusal
from tests.support.environments import with_dali
from tests.support.graphs import DALI_PRESETS, PLAIN_PIXELS
from tests.support.images import encoded, noise, photo

pytestmark = pytest.mark.slow

# The YOLOv6 and YOLOv7 presets have the same graph as YOLOv5's.
GRAPHS = {name: {"preset": name} for name in DALI_PRESETS if name not in ("yolov6", "yolov7")}
GRAPHS |= {
    "bytes": PLAIN_PIXELS,
    "margins": {"pad": {"margins": {"top": 3, "right": 9}}, "tensor": {"layout": "hwc"}},
    "mask": {
        "resize": {"upscale": False},
        "pad": {"sides": "one-sided", "fill": [1, 2, 3]},
        "tensor": {"mask": True, "dtype": "float16"},
    },
}
# DALI 1.x has no such borders.
BORDERS = {name: {"pad": {"border": name}} for name in ("reflect", "circular")}


def run_graphs(folder, tag, environment, graphs):
    """Build the graphs for a container, and return the report of support/run_graphs.py."""
    files = [photo(427, 640), photo(700, 1100), encoded(noise(50, 37))]
    for index, file in enumerate([*files, corpus.rotated(6, "JPEG"), corpus.rotated(5, "JPEG")]):
        (folder / f"{index}.image").write_bytes(file)
    for name, settings in graphs.items():
        spec = spec_from(settings | {"serving": {"triton": tag}})
        (folder / f"{name}.dali").write_bytes(build_model(spec))
    command = [sys.executable, ROOT / "tests" / "support" / "run_graphs.py", folder]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def newest(tmp_path_factory):
    return run_graphs(tmp_path_factory.mktemp("dali"), "26.06", None, GRAPHS | BORDERS)


@pytest.mark.parametrize(
    ("tag", "version"), [("26.02", "1.53.0"), ("26.03", "2.0.0"), ("26.06", "2.1.1")]
)
def test_every_preset_gives_the_same_output_as_under_the_newest_dali(
    tag, version, newest, tmp_path
):
    graphs = GRAPHS if tag == "26.02" else GRAPHS | BORDERS
    older = run_graphs(tmp_path, tag, with_dali(version), graphs)
    assert (older["version"], newest["version"]) == (version, DALI_VERSION)
    assert len(older["checksums"]) >= 10 * len(graphs)
    expected = newest["checksums"]
    assert [name for name, value in older["checksums"].items() if value != expected[name]] == []


@pytest.mark.parametrize("version", [exhaustive("1.53.0"), exhaustive("2.0.0"), "2.1.1"])
def test_long_runs_decoding_and_refusals_pass_under_each_dali(version):
    files, selection = ["test_long_runs.py"], "(in_process and not python)"
    # The oldest version and the default container's also get the tests of decoding.
    if version != "2.0.0":
        files += ["test_intake.py", "test_formats.py", "dali/test_guard.py"]
        selection += " or dali_engine or test_guard or (test_formats and dali)"
    paths = [f"tests/build/engines/{file}" for file in files]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *paths, "-k", selection]
    done = subprocess.run(command, env=with_dali(version), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]


def test_the_public_photos_verify_through_triton_on_the_targets_dali(data, here):
    # One of the files is a dark 16-bit TIFF, which is refused unless its range is given.
    cli("generate", "--cores=1", "--set=decode.bits=16")
    command = [PROGRAM, "verify", "--serve", "--json", "--images", data]
    done = subprocess.run(command, env=with_dali("2.1.1"), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["executed"]["dali_version"] == "2.1.1"
    assert len(report["cases"]) > 60


def test_a_feature_that_the_container_lacks_names_the_first_tag_with_it(here):
    assert "26.03" in refusal("generate", "--triton=25.12", "--border=reflect")
    assert "25.01" in refusal("generate", "--triton=24.12")
    assert list(here.iterdir()) == []


def test_a_newer_tag_is_accepted_with_a_warning(here):
    assert "newer than this release knows" in cli("generate", "--triton=27.10").stderr
    compose = (here / "model_repository" / "docker-compose.yml").read_text()
    assert "nvcr.io/nvidia/tritonserver:27.10-py3" in compose
