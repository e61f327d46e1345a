"""These tests install the packages into fresh environments, and use them there."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

from preproc_gen.inference.video.writing import VideoWriter
from preproc_gen.serving.server.local import LocalServer
from tests.support import ROOT, networks
from tests.support.commands import FEWER_CASES, generate
from tests.support.environments import uv

pytestmark = pytest.mark.slow


def installed(folder, *requirements):
    """Install into a fresh environment, and return a function that runs a program of it."""
    uv("venv", "--python", sys.executable, folder / "my énv")
    uv("pip", "install", "--python", folder / "my énv", *requirements)

    def run(*arguments, status=0, program="preproc-gen"):
        command = [folder / "my énv" / "bin" / program, *arguments]
        process = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert process.returncode == status, process.stdout + process.stderr
        return process.stderr if status else process.stdout

    return run


def test_the_wheel_works_with_opencv_5_and_names_the_extra_that_serve_needs(checkout, tmp_path):
    uv("build", "--wheel", "--out-dir", tmp_path, checkout)
    run = installed(tmp_path, next(tmp_path.glob("*.whl")))
    # The environment of the other tests has OpenCV 4, because serving needs numpy 1.
    installed_opencv = run("-c", "import cv2; print(cv2.__version__)", program="python")
    if sys.version_info >= (3, 11):
        assert (cv2.__version__[0], installed_opencv[0]) == ("4", "5")
    for preset in ("ultralytics", "ppyoloe", "clip"):
        run("generate", "--preset", preset, "--kubernetes", "--size=160", FEWER_CASES)
        assert json.loads(run("verify", "--json"))["ok"]
    assert "'serve' extra" in run("serve", status=3)
    uv("pip", "install", "--python", tmp_path / "my énv", "--no-deps", "nvidia-pytriton==0.7.0")
    assert "numpy<2" in run("serve", status=3)


def committed(checkout):
    """Make the checkout a git repository with one commit, and return its URL."""
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run([*git, *step], cwd=checkout, check=True, capture_output=True)
    return checkout.as_uri()


@pytest.mark.exhaustive
def test_an_install_from_a_git_url_with_the_extra_can_serve(checkout, tmp_path):
    run = installed(tmp_path, f"preproc-gen[serve] @ git+{committed(checkout)}")
    run("generate", "--size=96", FEWER_CASES)
    assert "PASS" in run("verify", "--serve")


@pytest.mark.parametrize("arguments", [["--help"], ["generate", "--help"], ["--version"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "preproc_gen", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imports
    assert [name for name in ("numpy", "nvidia.dali", "pydantic", "grpc") if name in imports] == []


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """Start a server with a detector, and yield its gRPC and HTTP addresses in one string."""
    repository = tmp_path_factory.mktemp("installed") / "models"
    generate(
        repository, "letterbox", "--model", networks.colour_detector(repository.with_name("m.onnx"))
    )
    with LocalServer(repository) as server:
        yield f"{server.url} http://127.0.0.1:{server.ports.http}"


CALL = """
import asyncio, sys, numpy
from preproc_gen.client import AsyncClient, Client
red = numpy.full((32, 32, 3), (255, 0, 0), "uint8")
for url in sys.argv[1].split():
    for (detections,) in Client(url).detect(red), asyncio.run(AsyncClient(url).detect(red)):
        assert detections.boxes.tolist() == [[0, 0, 16, 32]]
print(numpy.__version__)
"""


@pytest.mark.parametrize("numpy", ["1", "2"])
def test_the_client_installs_alone_and_is_small(checkout, tmp_path, url, numpy):
    source = checkout / "client"
    if numpy == "1":
        source = f"git+{committed(checkout)}#subdirectory=client"
    run = installed(tmp_path, source, f"numpy=={numpy}.*")
    assert run("-c", CALL, url, program="python")[0] == numpy
    files = [
        path
        for path in (tmp_path / "my énv").rglob("*")
        if path.is_file() and not path.is_symlink()
    ]
    assert sum(path.stat().st_size for path in files) < 200e6
    installed_names = {part for path in files for part in path.parts}
    assert not {"nvidia", "cv2", "onnx", "onnxruntime"} & installed_names


@pytest.mark.parametrize("platform", ["windows", "aarch64-apple-darwin", "linux"])
@pytest.mark.parametrize("python", ["3.10", "3.14"])
def test_the_clients_requirements_have_wheels_everywhere(platform, python, tmp_path):
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((ROOT / "client" / "pyproject.toml").read_text())["project"]
    full_project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(project["dependencies"]) <= set(full_project["dependencies"])
    (tmp_path / "in").write_text("\n".join(project["dependencies"]))
    target = ["--python-platform", platform, "--python-version", python, "--only-binary=:all:"]
    uv("pip", "compile", tmp_path / "in", *target, "-o", tmp_path / "out")
    assert "tritonclient==" in (tmp_path / "out").read_text()


def test_a_tracker_follows_the_clients_detections(checkout, tmp_path, url):
    """supervision's trackers are a package of their own, which needs numpy 2."""
    red = np.full((32, 32, 3), (255, 0, 0), np.uint8)
    with VideoWriter(tmp_path / "clip.mp4", 10) as video:
        for frame in range(5):
            video.add(red, frame / 10)
    run = installed(tmp_path, checkout / "client", "trackers>=2.6,<3")
    example = checkout / "examples/tracking/run.py"
    *_, before, last = run(example, "clip.mp4", url.split()[0], program="python").splitlines()
    assert last.startswith("frame 4") and int(before.split()[-1]) == int(last.split()[-1]) >= 0


def test_uninstalling_either_package_leaves_the_other_working(checkout, tmp_path, url):
    # This builds the wheel from the sdist, as `python -m build` does.
    uv("build", "--out-dir", tmp_path, checkout / "client")
    client = next(tmp_path.glob("*.whl"))
    run, environment = installed(tmp_path, checkout, client), ["--python", tmp_path / "my énv"]
    assert "yolox" in run("presets")
    uv("pip", "uninstall", *environment, "preproc-gen-client")
    run("-c", CALL, url, program="python")
    uv("pip", "install", *environment, client)
    uv("pip", "uninstall", *environment, "preproc-gen")
    run("-c", CALL, url, program="python")


@pytest.mark.parametrize(
    "requirements", ["pyproject.toml", "model_repo_templates/requirements.txt"]
)
def test_the_python_engine_has_wheels_for_arm_linux(requirements, tmp_path):
    target = ["--python-platform=aarch64-manylinux_2_39", "--python-version=3.12"]
    uv("pip", "compile", requirements, *target, "--only-binary=:all:", "-o", tmp_path / "pins")
    assert "simplejpeg" in (tmp_path / "pins").read_text()
