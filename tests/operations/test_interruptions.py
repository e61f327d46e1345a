"""These tests check that running a killed command again finishes its work."""

import itertools
import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from preproc_gen.build.repository.manifest import read_versions
from preproc_gen.checks.compare.run import Criteria
from preproc_gen.client import Client
from preproc_gen.operations.deploy import DeployOptions, deploy
from preproc_gen.serving.server.local import LocalServer
from tests.support.commands import cli, cli_json, generate, snapshot

pytestmark = pytest.mark.slow

TINY = ["--engine=python", "--size=8", "--input=raw", "--set=limits.megapixels=0.0001"]
# No step has this number, so a command that is to be killed at it runs to its end.
NEVER = -1


class Killer:
    """Runs commands through kill_at_step.py."""

    def __init__(self, process):
        self._process = process

    def _run(self, signal_number, step, arguments):
        request = [signal_number, step, list(map(str, arguments))]
        print(json.dumps(request), file=self._process.stdin, flush=True)
        status, steps = map(int, self._process.stdout.readline().split())
        assert status in (0, 130, -signal_number)
        return status, steps

    def kills(self, signal_number, step, *arguments):
        """Return whether the signal reached the command before it ended."""
        return self._run(signal_number, step, arguments)[0] != 0

    def count_steps(self, *arguments):
        """Run the command to its end, and return how many steps it took."""
        return self._run(signal.SIGKILL, NEVER, arguments)[1]


@pytest.fixture(scope="module")
def killer():
    command = [sys.executable, Path(__file__).with_name("kill_at_step.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        yield Killer(process)


def files_and_folders(folder):
    """Return the files' contents, and also the paths of empty folders."""
    return snapshot(folder), sorted(path.relative_to(folder) for path in folder.rglob("*"))


def add_versions(repository, count, *flags):
    for _ in range(count):
        generate(repository, "letterbox", *TINY, *flags, "--new-version")


def versions_in(repository):
    return [row["version"] for row in cli_json("status", repository)["pipelines"]]


def live_version(server):
    with Client(server.url, "letterbox") as client:
        return client.version


@pytest.mark.parametrize(("count", "flags"), [(1, []), (2, []), (2, ["--version=2"])])
def test_a_killed_remove_is_finished_by_the_next(count, flags, killer, here):
    add_versions("original/models", count, "--input=encoded", "--base64")
    shutil.copytree("original", "finished")
    total = killer.count_steps("remove", here / "finished/models", "--name=letterbox", *flags)
    assert total > 20
    expected = files_and_folders(here / "finished")
    # Every step in the middle deletes one more file that the journal lists, so a few will do.
    for step in sorted({*range(20), *range(20, total, total // 5), total - 2, total - 1}):
        folder = shutil.copytree(here / "original", here / str(step))
        command = ["remove", folder / "models", "--name=letterbox", *flags]
        assert killer.kills(signal.SIGKILL, step, *command)
        cli(*command)
        assert files_and_folders(folder) == expected, step


def test_a_killed_remove_does_not_block_generate(killer, here):
    add_versions("models", 2)
    assert killer.kills(signal.SIGKILL, 30, "remove", here / "models", "--name=letterbox")
    add_versions("models", 1)
    assert versions_in("models") == [1]


def test_a_killed_rollback_is_finished_and_a_terminated_one_is_undone(killer, here):
    repository = here / "in/models"
    add_versions(repository, 2)
    with LocalServer(repository, model_control=True) as server:
        forward = ["deploy", repository, "--url", server.url]
        cli(*forward)
        before = files_and_folders(here / "in")
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            disagreed = False
            for step in itertools.count():
                if not killer.kills(signal_number, step, *forward, "--rollback"):
                    cli(*forward)
                    break
                status = cli_json("status", repository, "--url", server.url)
                disagreed |= bool(status["disagreements"])
                if signal_number == signal.SIGKILL:
                    cli(*forward, "--rollback")
                    assert live_version(server) == read_versions(repository, "letterbox").live == 1
                    cli(*forward)
                assert live_version(server) == 2 and files_and_folders(here / "in") == before
            assert step > 5 and disagreed == (signal_number == signal.SIGKILL)


def test_a_killed_deploy_is_finished_and_pruning_spares_what_is_needed(killer, here):
    repository = here / "in/models"
    add_versions(repository, 2)
    with LocalServer(repository, model_control=True) as server:
        command = ["deploy", repository, "--url", server.url, "--keep=2"]
        cli(*command)
        # These steps fall in the loading, the switch, the unloading and the deletion. The two tests
        # above go through the switch and the deletion step by step.
        for live, step in enumerate([1, 6, 12, 40], start=3):
            add_versions(repository, 1)
            assert killer.kills(signal.SIGKILL, step, *command)
            cli(*command)
            assert versions_in(repository) == [live - 1, live] and live_version(server) == live
            assert not cli_json("status", repository, "--url", server.url)["disagreements"]
            assert {path.name for path in (here / "in").rglob(".*")} == {".keep"}

        # Version 7 is never deployed, and versions 8 and 9 are deployed at the same time.
        add_versions(repository, 3)
        connection = dict.fromkeys(["ssl", "root_certificates", "private_key"])

        def deploy_version(version):
            options = DeployOptions(
                version, rollback=False, keep=1, load_timeout=None, criteria=Criteria()
            )
            return " ".join(deploy(repository, None, server.url, connection, options))

        with ThreadPoolExecutor(2) as pool:
            messages = " ".join(pool.map(deploy_version, (8, 9)))
        assert versions_in(repository) == [7, 8, 9] and "More than --keep 1" in messages
        record = read_versions(repository, "letterbox")
        assert {record.live, *record.earlier} == {8, 9} and live_version(server) == record.live
