import json
import subprocess
import sys

import cv2
import pytest

from tests.support.environments import uv


def installed(folder, requirement):
    """A function that runs the command of a fresh environment, outside the checkout."""
    uv("venv", "--python", sys.executable, folder / "my énv")
    uv("pip", "install", "--python", folder / "my énv", requirement)

    def run(*arguments, status=0, program="preproc-gen"):
        command = [folder / "my énv" / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return run


def test_the_wheel_with_opencv_5_and_without_the_extra(checkout, tmp_path):
    uv("build", "--wheel", "--out-dir", tmp_path, checkout)
    run = installed(tmp_path, next(tmp_path.glob("*.whl")))
    # The environment of the other tests has OpenCV 4, because serving needs numpy 1.
    theirs = run("-c", "import cv2; print(cv2.__version__)", program="python")
    if sys.version_info >= (3, 11):
        assert (cv2.__version__[0], theirs[0]) == ("4", "5")
    for preset in ("ultralytics", "ppyoloe", "clip"):
        run("generate", "--preset", preset, "--kubernetes")
        assert json.loads(run("verify", "--json"))["ok"]
    assert "'serve' extra" in run("serve", status=3)
    uv("pip", "install", "--python", tmp_path / "my énv", "--no-deps", "nvidia-pytriton==0.7.0")
    assert "numpy<2" in run("serve", status=3)


def test_a_git_url_with_the_extra(checkout, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run([*git, *step], cwd=checkout, check=True, capture_output=True)
    run = installed(tmp_path, f"preproc-gen[serve] @ git+{checkout.as_uri()}")
    run("generate")
    assert "PASS" in run("verify", "--serve")


@pytest.mark.parametrize("arguments", [["--help"], ["generate", "--help"], ["--version"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "preproc_gen", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imports
    assert [name for name in ("numpy", "nvidia.dali", "pydantic", "grpc") if name in imports] == []
