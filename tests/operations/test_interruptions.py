"""A command that is killed at any step is finished by running it again."""

import itertools
import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import urllib3

from preproc_gen.build.repository.manifest import read_versions
from preproc_gen.client import Client
from preproc_gen.client.connection import Connection
from preproc_gen.serving.server.local import LocalServer
from tests.support import ROOT
from tests.support.commands import PROGRAM, cli, cli_json, generate, snapshot

pytestmark = pytest.mark.slow

TINY = ["--engine=python", "--size=8", "--input=raw", "--set=limits.megapixels=0.0001"]


@pytest.fixture
def killed(here):
    """Runs a command, and tells whether the signal reached it before its end."""
    command = [sys.executable, ROOT / "tests/support/killed.py"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:

        def run(number, step, *arguments):
            print(json.dumps([number, step, arguments]), file=process.stdin, flush=True)
            status = int(process.stdout.readline())
            assert status in (0, 130, -number)
            return status != 0

        yield run


def everything(folder):
    return snapshot(folder), sorted(path.relative_to(folder) for path in folder.rglob("*"))


def with_versions(count, *flags):
    for number in range(count):
        generate("in/models", "letterbox", *TINY, *flags, *["--new-version"] * bool(number))


def versions_in(folder="in/models"):
    return [row["version"] for row in cli_json("status", folder)["pipelines"]]


@pytest.mark.parametrize(("count", "flags"), [(1, []), (2, []), (2, ["--version=2"])])
def test_remove(count, flags, killed, here):
    with_versions(count, "--engine=dali", "--input=encoded", "--base64")
    shutil.copytree("in", "whole")
    cli("remove", "whole/models", "--name=letterbox", *flags)
    for step in itertools.count():
        folder = shutil.copytree(here / "in", here / str(step))
        command = ["remove", f"{step}/models", "--name=letterbox", *flags]
        if not killed(signal.SIGKILL, step, *command):
            break
        cli(*command)
        assert everything(folder) == everything(here / "whole"), step
    assert step > 20


def test_a_killed_remove_does_not_block_generate(killed, here):
    with_versions(2)
    assert killed(signal.SIGKILL, 30, "remove", "in/models", "--name=letterbox")
    with_versions(1)
    assert versions_in() == [1]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_rollback(number, killed, here):
    with_versions(3)
    with LocalServer(here / "in/models", model_control=True) as server:
        deploy = ["deploy", "in/models", "--url", server.url]
        status = ["status", "in/models", "--url", server.url]
        for version in (2, 3):
            cli(*deploy, "--version", version)
        before, disagreed = everything(here / "in"), False
        for step in itertools.count():
            if not killed(number, step, *deploy, "--rollback"):
                break
            disagreed |= bool(cli_json(*status)["disagreements"])
            cli(*deploy, "--rollback")
            assert (
                Client(server.url).version
                == read_versions(here / "in/models", "letterbox").live
                == 2
            )
            cli(*deploy)
            assert everything(here / "in") == before
    assert step > 5 and disagreed == (number == signal.SIGKILL)


def test_deploy_with_its_pruning(killed, here):
    with_versions(2)
    with LocalServer(here / "in/models", model_control=True) as server:
        deploy = ["deploy", "in/models", "--url", server.url, "--keep=2"]
        cli(*deploy)
        # Every step up to the removal, which test_remove goes through.
        for live, step in enumerate([*range(16), 25, 40], 3):
            generate("in/models", "letterbox", *TINY, "--new-version")
            assert killed(signal.SIGKILL, step, *deploy)
            cli(*deploy)
            assert versions_in() == [live - 1, live] and Client(server.url).version == live
            assert not cli_json("status", "in/models", "--url", server.url)["disagreements"]
            assert [path.name for path in (here / "in").rglob(".*") if path.name != ".keep"] == []


def test_pruning_spares_what_is_staged_live_or_the_rollbacks_target(here):
    with_versions(3)
    with LocalServer(here / "in/models", model_control=True) as server:
        deploy = ["deploy", "in/models", "--url", server.url]
        cli(*deploy, "--keep=3")
        assert versions_in() == [1, 2, 3]
        for _ in range(2):
            generate("in/models", "letterbox", *TINY, "--new-version")
        commands = [[PROGRAM, *deploy, "--keep=1", f"--version={each}"] for each in (4, 5)]
        with ThreadPoolExecutor(2) as pool:
            told = b"".join(pool.map(subprocess.check_output, commands)).decode()
        assert versions_in() == [2, 4, 5] and "More than --keep 1" in told
        record = read_versions(here / "in/models", "letterbox")
        assert {record.live, *record.earlier} == {4, 5} and Client(
            server.url
        ).version == record.live


def test_the_probes_hold_through_a_deploy_a_failed_one_and_a_restart(here):
    with_versions(1)

    def is_ready(server):
        paths = ("models/letterbox/ready", "health/ready")
        urls = [f"http://127.0.0.1:{server.ports.http}/v2/{path}" for path in paths]
        return all(urllib3.request("GET", url).status == 200 for url in urls)

    with (
        LocalServer(here / "in/models", model_control=True) as server,
        ThreadPoolExecutor() as pool,
    ):
        for is_broken in (False, True):
            generate("in/models", "letterbox", *TINY, "--new-version")
            if is_broken:
                (here / "in/models/letterbox_v3_preprocess/1/model.py").write_text("import absent")
            command = [PROGRAM, "deploy", "in/models", "--url", server.url]
            deploying, looks = pool.submit(subprocess.run, command), []
            while not deploying.done():
                looks.append(is_ready(server))
            assert deploying.result().returncode == (3 if is_broken else 0)
            assert all(looks) and len(looks) > 20 and is_ready(server)
        server.check_health()
    with LocalServer(here / "in/models", model_control=True) as server:
        assert is_ready(server) and Client(server.url).version == 2
        with closing(Connection(server.url)) as connection:
            connection.transport.unload("letterbox", 30)
        assert not is_ready(server)
    (here / "in/models/letterbox_v2_preprocess/1/model.py").write_text("import absent")
    ports = ["--http-port=0", "--grpc-port=0", "--metrics-port=0"]
    message = subprocess.run([PROGRAM, "serve", "in/models", "--model-control", *ports], stderr=-1)
    assert message.returncode == 3 and b"could not load 'letterbox'" in message.stderr
