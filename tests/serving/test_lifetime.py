"""These tests check how `preproc-gen serve` starts, refuses to start, and ends."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from preproc_gen.client import Client
from preproc_gen.serving.server.preflight import refuse_known_faults
from tests.support import ROOT, handwritten
from tests.support.commands import cli, eventually, generate, refusal, snapshot
from tests.support.environments import with_dali
from tests.support.images import photo
from tests.support.servers import FREE_PORTS, is_alive, serving, shared_memory_of, worker_of

pytestmark = pytest.mark.slow

# This shell stays as the command's parent, instead of replacing itself with the command.
SHELL = ["sh", "-c", '"$@"; true', "sh"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Write a pipeline on the Python engine, which starts faster than DALI and ends alike."""
    folder = tmp_path_factory.mktemp("lifetime") / "my modèls"
    generate(folder, "letterbox", "--engine=python", "--size=32")
    return folder


def undo_nohup():
    """Restore SIGHUP. If the tests run under nohup, `serve` would otherwise outlive its parent."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def check_responds(url):
    with Client(url, timeout=30) as client:
        assert client.preprocess([photo()])[0].pixels.shape == (3, 32, 32)


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGKILL", "the parent dies"])
def test_serve_leaves_no_process_or_shared_memory_behind(repository, ending):
    before = snapshot(repository)
    shell = SHELL if ending == "the parent dies" else []
    with serving(repository, before=shell, preexec_fn=undo_nohup) as server:
        assert f"preproc-gen verify --url {server.url}" in server.banner
        assert server.url.startswith("127.0.0.1:")
        check_responds(server.url)
        regions = shared_memory_of(server.family)
        assert regions and len(server.family) >= 3
        server.send_signal(getattr(signal, ending, signal.SIGKILL))
        if server.wait() == -signal.SIGKILL:
            eventually(lambda: not any(map(is_alive, server.family)))
        else:
            assert server.returncode == 0
        assert not any(map(is_alive, server.family))
    assert [region for region in regions if region.exists()] == []
    assert snapshot(repository) == before


def test_under_nohup_serve_outlives_its_parent(repository):
    with serving(repository, before=[*SHELL, "nohup"]) as shell:
        try:
            shell.kill()
            shell.wait()
            shell.family[0].send_signal(signal.SIGHUP)
            # It would notice either event within a fifth of a second.
            time.sleep(1)
            check_responds(shell.url)
        finally:
            shell.family[0].terminate()
            eventually(lambda: not any(map(is_alive, shell.family)))


def test_a_dead_worker_stops_the_server_and_is_named(repository):
    with serving(repository, stderr=subprocess.PIPE) as server:
        regions = shared_memory_of(server.family)
        worker_of(server.family, "letterbox_preprocess").kill()
        assert server.wait(60) == 3
        assert "A worker of 'letterbox_preprocess' died" in server.stderr.read()
        assert not any(map(is_alive, server.family))
    assert [region for region in regions if region.exists()] == []


def test_models_import_the_same_packages_as_the_command(here):
    """Otherwise the DALI version that a server reports might not be the one that runs."""
    handwritten.add_opencv(here / "models", "model")
    code = here / "models" / "model" / "1" / "model.py"
    check = "from nvidia import dali\nassert dali.__version__ == '2.1.1'\n"
    code.write_text(check + code.read_text())
    with serving(
        here / "models", "--verbose", env=with_dali("2.1.1"), stderr=subprocess.STDOUT
    ) as server:
        assert "Triton is ready" in server.banner
        assert "Started GRPCInferenceService" in server.banner


def test_a_graph_that_can_return_another_requests_pixels_is_refused_until_regenerated(here):
    stored = ROOT / "tests" / "stored" / "format1" / "repository"
    repository = shutil.copytree(stored, here / "my models")
    before = snapshot(repository)
    for flags in ([], ["--watch"], ["--restart"], ["--model-control"]):
        message = refusal("serve", repository, *FREE_PORTS, *flags)
        assert f"preproc-gen regenerate '{repository}'" in message
    assert snapshot(repository) == before
    cli("regenerate", repository)
    refuse_known_faults(repository)


def test_a_busy_port_is_named_with_its_flag(repository):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        message = refusal("serve", repository, *FREE_PORTS, f"--grpc-port={port}", status=3)
    assert str(port) in message and "--grpc-port" in message


def test_a_gpu_repository_is_refused_with_the_compose_command(here):
    cli("generate", "--device=gpu")
    assert "docker compose up" in refusal("serve", status=3)


def test_a_name_that_would_hang_triton_is_refused(here):
    handwritten.add_opencv(here, "letterbox copy")
    assert "Rename its folder" in refusal("serve", here)


def test_a_missing_repository_is_refused_with_the_generate_command(here):
    assert "generate" in refusal("serve")


def test_a_model_that_fails_to_load_ends_the_command_with_the_cause(here):
    handwritten.add_opencv(here, "broken")
    (here / "broken" / "1" / "model.py").write_text("import a_missing_module")
    assert "a_missing_module" in refusal("serve", here, *FREE_PORTS, status=3)


def test_a_missing_libpython_is_named(repository, here):
    """This runs the real stub, in a mount namespace that hides every copy of the library."""
    library = f"libpython3.{sys.version_info.minor}.so.1.0"
    program = (
        "import sysconfig, preproc_gen.cli as cli\n"
        f"sysconfig.get_config_vars()['LIBDIR'] = {str(here)!r}\n"
        "cli.main()"
    )
    hide = (
        'for path in /usr/lib/*/"$0" /usr/local/lib/"$0"; do '
        '[ ! -e "$path" ] || mount --bind /dev/null "$path" || exit 99; done; exec "$@"'
    )
    command = ["unshare", "-rm", "sh", "-c", hide, library, sys.executable, "-c", program]
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    result = subprocess.run(
        [*command, "serve", repository, *FREE_PORTS],
        env=os.environ | {"LD_LIBRARY_PATH": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 3, result.stderr
    assert library in result.stderr and "apt install" in result.stderr


def test_a_slow_start_names_the_timeout_flag(repository):
    for command in (["serve", *FREE_PORTS], ["verify", "--serve"]):
        message = refusal(*command, repository, "--start-timeout=0.01", status=3)
        assert "within 0.01 s" in message and "--start-timeout" in message


def test_a_warm_up_on_a_cpu_gets_a_warning_and_fails_without_a_driver(here):
    flags = ["--set=serving={warmup: true, instances: 1, max_batch_size: 1}", "--size=64"]
    assert "serving.warmup=false" in cli("generate", *flags).stderr
    with serving("model_repository", stderr=subprocess.STDOUT) as server:
        assert "has a warm-up" in server.banner
    assert "fails a warm-up" in refusal("serve", *FREE_PORTS, "--no-driver", status=3)
