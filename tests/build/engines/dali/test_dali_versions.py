import json
import subprocess
import sys

import numpy as np
import pytest

from preproc_gen.build.engines.dali.runner import DALI_VERSION
from tests.support import ROOT, corpus
from tests.support.commands import PROGRAM, cli, generate, refusal
from tests.support.environments import with_dali
from tests.support.graphs import DALI_PRESETS
from tests.support.images import encoded, noise, photo

pytestmark = pytest.mark.slow

EXTRAS = {
    "mask": ["--mask", "--pad=one-sided", "--fill=1,2,3", "--dtype=float16", "--no-upscale"],
    "margins": ["--set=pad.margins={top: 3, right: 9}", "--layout=hwc"],
}


def outputs_under(folder, tag, environment, flags):
    folder.mkdir()
    files = [photo(427, 640), photo(1080, 1920), photo(1800, 2600), encoded(noise(50, 37))]
    for index, file in enumerate([*files, corpus.rotated(6, "JPEG"), corpus.rotated(5, "JPEG")]):
        (folder / f"{index}.image").write_bytes(file)
    for name, own in flags.items():
        generate(folder / "models", name, "--triton", tag, *own)
    command = [sys.executable, ROOT / "tests" / "support" / "run_graphs.py", folder]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout.split()[-1], np.load(folder / "outputs.npz")


FLAGS = {name: ["--preset", name] for name in DALI_PRESETS} | EXTRAS
BORDERS = {name: ["--border", name] for name in ("reflect", "circular")}


@pytest.fixture(scope="module")
def under_newest(tmp_path_factory):
    return outputs_under(tmp_path_factory.mktemp("dali") / "newest", "26.06", None, FLAGS | BORDERS)


@pytest.mark.parametrize(
    ("tag", "version"), [("26.02", "1.53.0"), ("26.03", "2.0.0"), ("26.06", "2.1.1")]
)
def test_every_preset_gives_the_same_output_as_under_the_newest_dali(
    tag, version, under_newest, tmp_path
):
    flags = FLAGS if tag == "26.02" else FLAGS | BORDERS
    ran, theirs = outputs_under(tmp_path / "target", tag, with_dali(version), flags)
    newest, ours = under_newest
    assert (ran, newest) == (version, DALI_VERSION)
    assert len(theirs.files) >= 12 * len(flags)
    assert [name for name in theirs.files if not np.array_equal(ours[name], theirs[name])] == []


@pytest.mark.parametrize("version", ["1.53.0", "2.1.1"])
def test_decoding_and_refusals_hold_under_the_targets_dali(version):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "tests/build/engines/test_intake.py",
        "tests/build/engines/dali/test_guard.py",
        "-k",
        "dali_engine or test_guard",
    ]
    done = subprocess.run(command, env=with_dali(version), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]


@pytest.mark.parametrize("version", ["1.53.0", "2.0.0", "2.1.1"])
def test_long_runs_hold_under_each_dali(version):
    file = "tests/build/engines/test_long_runs.py"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        file,
        "-k",
        "not released and not python",
    ]
    done = subprocess.run(command, env=with_dali(version), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]


def test_the_public_photos_verify_through_triton_on_the_targets_dali(data, here):
    cli("generate")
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
