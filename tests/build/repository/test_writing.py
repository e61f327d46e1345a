"""`generate` never loses a user's files, and an interrupted run leaves a whole repository."""

import json
import resource
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.commands import PROGRAM, cli, refusal, snapshot

CONFIG = "letterbox_dali/config.pbtxt"


@pytest.fixture
def repository(here):
    """Return a repository with a generated pipeline and a model of the user's."""
    folder = here / "model_repository"
    (folder / "mine" / "1").mkdir(parents=True)
    (folder / "mine" / "1" / "model.py").write_text("# mine")
    (folder / "mine" / "config.pbtxt").write_text('backend: "python"')
    cli("generate")
    return folder


@pytest.mark.slow
def test_two_runs_give_the_same_bytes_with_no_local_path(here):
    for folder in ("a", "b"):
        command = [PROGRAM, "generate", "-o", here / folder, "--device=gpu", "--kubernetes"]
        subprocess.run(command, check=True, capture_output=True)
    files = snapshot("a")
    assert files == snapshot("b")
    for local in (here, ROOT, sys.prefix, "site-packages"):
        assert [name for name, data in files.items() if str(local).encode() in data] == []
    assert b".py" not in files["letterbox_dali/1/model.dali"]


def test_generate_replaces_only_its_own_files(repository):
    (repository / "letterbox" / "notes.txt").write_text("keep me")
    cli("generate", "--name=other", "--device=gpu")
    kept = {
        name: data
        for name, data in snapshot(repository).items()
        if name.startswith(("mine", "other"))
    }
    cli("generate", "--size=320", "--device=gpu", "--base64")
    assert (repository / "letterbox_base64_guard").exists()
    cli("generate", "--size=416")
    after = snapshot(repository)
    assert kept.items() <= after.items()
    assert after["letterbox/notes.txt"] == b"keep me"
    assert b"416" in after[CONFIG]
    assert not (repository / "letterbox_base64_guard").exists()


@pytest.mark.parametrize("name", [CONFIG, "docker-compose.yml"])
def test_an_edited_file_is_replaced_only_when_forced(repository, name):
    clean = snapshot(repository)
    (repository / name).write_bytes(clean[name] + b"# my tuning\n")
    edited = snapshot(repository)
    message = refusal("generate", "--size=320")
    assert name in message and "--force" in message
    assert snapshot(repository) == edited
    cli("generate", "--force")
    assert snapshot(repository) == clean


def test_a_model_of_the_users_is_never_replaced(repository):
    before = snapshot(repository)
    assert "another --name" in refusal("generate", "--name=mine", "--force")
    assert "another --name" in refusal("generate", "--name=letterbox_preprocess", "--force")
    assert snapshot(repository) == before


def test_a_compose_file_of_the_users_is_kept(here):
    (here / "docker-compose.yml").write_text("services: {}")
    assert "Kept your own" in cli("generate", "-o", ".").stdout
    assert (here / "docker-compose.yml").read_text() == "services: {}"
    assert here.samefile(".")


@pytest.mark.parametrize("target", ["/proc/models", "file", "file/models"])
def test_an_unwritable_folder_is_named(target, here):
    (here / "file").write_text("text")
    message = refusal("generate", "-o", target)
    assert target in message and "-o" in message
    assert snapshot(here) == {"file": b"text"}


def test_a_newer_manifest_says_to_upgrade(repository):
    path = repository / "letterbox" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "Upgrade" in refusal("verify")
    assert "Upgrade" in refusal("generate", "--force")


@pytest.mark.slow
def test_a_kill_at_any_point_leaves_the_old_or_the_new(repository, here):
    flags = ["--size=320", "--engine=python"]
    old = snapshot(shutil.copytree(repository, here / "runs" / "old"))
    cli("generate", *flags)
    new = snapshot(repository)
    script = ROOT / "tests" / "support" / "interrupted_generate.py"
    subprocess.run([sys.executable, script, here / "runs", *flags], check=True, capture_output=True)
    left = sorted((here / "runs").glob("*/models"))
    states = [snapshot(folder) for folder in left]
    assert all(state in (old, new) for state in states)
    assert min(states.count(old), states.count(new)) > 5
    for folder in left:
        cli("generate", "-o", folder, *flags)
        assert snapshot(folder) == new
        assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.slow
def test_concurrent_runs_do_not_mix_their_files(here):
    runs = [["--size=320"], ["--size=416", "--device=gpu"], ["--name=other"]]
    processes = [subprocess.Popen([PROGRAM, "generate", *flags]) for flags in runs]
    assert [process.wait() for process in processes] == [0, 0, 0]
    outcomes = []
    for index in (0, 1):
        for flags in (runs[index], runs[2]):
            cli("generate", "-o", f"alone{index}", *flags)
        outcomes.append(snapshot(f"alone{index}"))
    assert snapshot("model_repository") in outcomes


def test_a_write_that_runs_out_of_room_loses_nothing(repository, here):
    before = snapshot(here)
    process = subprocess.run(
        [PROGRAM, "generate", "--size=320"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    assert (process.returncode, "Free some disk space" in process.stderr) == (3, True)
    assert snapshot(here) == before


@pytest.mark.slow
def test_a_full_volume_loses_nothing_and_a_rerun_succeeds(here):
    """The repository is the mount point itself, as a mounted volume is."""
    script = """
        mkdir volume && mount -t tmpfs -o size=2m tmpfs volume && touch mounted || exit
        "$0" generate -o volume && cp -r volume before
        cat /dev/zero > volume/filler
        "$0" generate -o volume --size 320; echo "status $?"
        rm volume/filler; cp -r volume after
        "$0" generate -o volume --size 320; cp -r volume rerun
    """
    process = subprocess.run(["unshare", "-rm", "sh", "-c", script, PROGRAM], capture_output=True)
    if not (here / "mounted").exists():
        pytest.skip("needs a mount namespace")
    assert b"status 3" in process.stdout and b"No space left" in process.stderr
    assert snapshot("before") == snapshot("after")
    cli("generate", "--size=320")
    assert snapshot("rerun") == snapshot("model_repository")
