import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from preproc_gen.client import Client
from tests.support import handwritten
from tests.support.commands import cli, eventually, generate, refusal, snapshot
from tests.support.environments import with_dali
from tests.support.images import photo
from tests.support.servers import FREE_PORTS, is_alive, serving

pytestmark = pytest.mark.slow

# A shell that stays as the parent, instead of replacing itself with the command.
SHELL = ["sh", "-c", '"$@"; true', "sh"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lifetime") / "my modèls"
    generate(folder, "letterbox", "--set=serving.guard=true")
    return folder


def undo_nohup():
    """A test run under nohup would pass that on, and `serve` would outlive its parent."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def shared_memory(processes):
    maps = "".join(Path(f"/proc/{each.pid}/maps").read_text() for each in processes)
    return {Path(word) for word in maps.split() if word.startswith("/dev/shm/")}


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGKILL", "the parent dies"])
def test_it_leaves_nothing_behind(repository, ending):
    before = snapshot(repository)
    shell = SHELL if " " in ending else []
    with serving(repository, before=shell, preexec_fn=undo_nohup) as server:
        assert f"preproc-gen verify --url {server.url}" in server.banner
        assert server.url.startswith("127.0.0.1:")
        with Client(server.url) as client:
            assert client.preprocess([photo()])[0].pixels.shape == (3, 640, 640)
        regions = shared_memory(server.family)
        assert regions and len(server.family) >= 4
        server.send_signal(getattr(signal, ending, signal.SIGKILL))
        if server.wait() != -signal.SIGKILL:
            assert server.returncode == 0
        else:
            eventually(lambda: not any(map(is_alive, server.family)))
        assert not any(map(is_alive, server.family))
    assert [region for region in regions if region.exists()] == []
    assert snapshot(repository) == before


def test_under_nohup_it_outlives_its_parent(repository):
    with serving(repository, before=[*SHELL, "nohup"]) as shell:
        try:
            shell.kill()
            shell.wait()
            shell.family[0].send_signal(signal.SIGHUP)
            # Time for it to stop, if it were going to.
            time.sleep(2)
            with Client(shell.url, timeout=10) as client:
                assert client.preprocess([photo()])[0].pixels.shape == (3, 640, 640)
        finally:
            shell.family[0].terminate()
            eventually(lambda: not any(map(is_alive, shell.family)))


def test_models_import_what_the_command_itself_would(here):
    """Otherwise the DALI version that a server reports might not be the one that runs."""
    handwritten.add_opencv(here / "models", "model")
    code = here / "models" / "model" / "1" / "model.py"
    code.write_text(
        f"from nvidia import dali\nassert dali.__version__ == '2.1.1'\n{code.read_text()}"
    )
    with serving(here / "models", env=with_dali("2.1.1")) as server:
        assert "Triton is ready" in server.banner


def test_a_busy_port_is_named_with_its_flag(repository):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refusal("serve", repository, *FREE_PORTS, f"--grpc-port={port}", status=3)
    assert str(port) in message and "--grpc-port" in message


def test_a_gpu_repository_is_sent_to_the_container(here):
    cli("generate", "--device=gpu")
    assert "docker compose up" in refusal("serve", status=3)


def test_a_name_that_would_hang_triton_is_refused(here):
    handwritten.add_opencv(here, "letterbox copy")
    assert "Rename its folder" in refusal("serve", here)


def test_no_repository_says_to_generate(here):
    assert "generate" in refusal("serve")


def test_a_model_that_fails_to_load_ends_the_command_with_the_cause(here):
    handwritten.add_opencv(here, "broken")
    (here / "broken" / "1" / "model.py").write_text("import a_missing_module")
    assert "a_missing_module" in refusal("serve", here, *FREE_PORTS, status=3)


def test_a_missing_libpython_is_named(repository, here):
    """The real stub, under a Python whose library folder is empty."""
    library = f"libpython3.{sys.version_info.minor}.so.1.0"
    program = (
        "import sysconfig, preproc_gen.cli as cli\n"
        f"sysconfig.get_config_vars()['LIBDIR'] = {str(here)!r}\n"
        "cli.main()"
    )
    # The system's own copies are hidden too.
    hide = (
        'for each in /usr/lib/*/"$0" /usr/local/lib/"$0"; do '
        '[ ! -e "$each" ] || mount --bind /dev/null "$each" || exit 99; done; exec "$@"'
    )
    command = ["unshare", "-rm", "sh", "-c", hide, library, sys.executable, "-c", program]
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    environment = os.environ | {"LD_LIBRARY_PATH": ""}
    done = subprocess.run(
        [*command, "serve", repository, *FREE_PORTS],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3, done.stderr
    assert library in done.stderr and "apt install" in done.stderr


def test_a_dead_worker_stops_the_server_with_its_name(repository):
    with serving(repository, stderr=subprocess.PIPE) as server:
        next(
            each for each in server.family if "/letterbox_dali/" in " ".join(each.cmdline())
        ).kill()
        assert server.wait(60) == 3
        assert "A worker of 'letterbox_dali' died" in server.stderr.read()
        assert not any(map(is_alive, server.family))


def test_the_time_to_start_has_a_flag(repository):
    for command in (["serve", *FREE_PORTS], ["verify", "--serve"]):
        message = refusal(*command, repository, "--start-timeout=0.01", status=3)
        assert "within 0.01 s" in message and "--start-timeout" in message


def test_a_warm_up_on_a_cpu_is_warned_of_and_fails_without_a_driver(here):
    flags = ["--set=serving={warmup: true, instances: 1, max_batch_size: 1}", "--size=64"]
    assert "serving.warmup=false" in cli("generate", *flags).stderr
    with serving("model_repository", "--verbose", stderr=subprocess.STDOUT) as server:
        assert "has a warm-up" in server.banner and "Started GRPCInferenceService" in server.banner
    assert "fails a warm-up" in refusal("serve", *FREE_PORTS, "--no-driver", status=3)
