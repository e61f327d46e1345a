"""These tests run the generated readiness probes against the local Triton."""

import json
from pathlib import Path

import pytest
import tritonclient.grpc
import yaml

from model_repo_templates import triton_watchdog as watchdog
from preproc_gen.build.graph.stages import called_steps
from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.protocol.configs import read_config
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.preflight import Ports, find_free_ports
from tests.support import ROOT
from tests.support.commands import FEWER_CASES, cli, eventually

STAGED_SPEC = ROOT / "tests" / "stored" / "64fcfa4" / "stages" / "spec.yaml"
REPOSITORY = Path("model_repository")


def probe_arguments(address):
    """Return the watchdog's arguments in the Kubernetes, Compose and root Compose probes."""
    deployment = next(yaml.safe_load_all((REPOSITORY / "kubernetes.yaml").read_text()))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    commands = [container["readinessProbe"]["exec"]["command"]]
    for folder in (REPOSITORY, ROOT):
        service = yaml.safe_load((folder / "docker-compose.yml").read_text())["services"]["triton"]
        commands.append(service["healthcheck"]["test"][1:])
    return [
        [
            str(REPOSITORY) if word == "/models" else word.replace("localhost:8000", address)
            for word in command[2:]
        ]
        for command in commands
    ]


@pytest.mark.slow
def test_the_probes_cover_the_called_networks_before_and_after_a_deploy(here, capsys):
    flags = [STAGED_SPEC, "--engine=python", "--kubernetes", "--model-control", FEWER_CASES]
    cli("generate", *flags)
    with LocalServer(REPOSITORY, model_control=True) as server:
        address = f"127.0.0.1:{server.ports.http}"
        probes = probe_arguments(address)
        client = tritonclient.grpc.InferenceServerClient(server.url)

        def statuses_without(model):
            client.unload_model(model)
            eventually(lambda: not client.is_model_ready(model))
            assert client.is_model_ready("stored")
            return [watchdog.main(arguments) for arguments in probes]

        assert [watchdog.main(arguments) for arguments in probes] == [0, 0, 0]
        cli("generate", *flags, "--new-version")
        assert statuses_without("stored_colour_model") == [1, 1, 1]
        assert "needs the model 'stored_colour_model'" in capsys.readouterr().err
        client.load_model("stored_colour_model")

        cli("deploy", "--url", server.url)
        assert statuses_without("stored_colour_model") == [0, 0, 0]
        assert statuses_without("stored_v2_colour_model") == [1, 1, 1]


@pytest.mark.parametrize("flags", [[], ["--device=gpu"]])
def test_the_probe_finds_every_model_that_a_staged_pipeline_calls(flags, here):
    cli("generate", STAGED_SPEC, *flags)
    parameters = read_config(REPOSITORY / "stored_stages").parameters
    named = set(watchdog.called_models(json.loads(parameters["settings"].string_value)))
    # The probe also follows the steps of an ensemble that is called.
    for name in list(named):
        steps = read_config(REPOSITORY / name).ensemble_scheduling.step
        named |= {step.model_name for step in steps}
    spec = find_manifest(REPOSITORY, None).spec
    assert named == {step.config.name for step in called_steps(spec)} and len(named) >= 4


def test_a_probe_fails_without_a_server_or_without_a_pipeline(tmp_path, capsys):
    url = f"http://127.0.0.1:{find_free_ports(Ports()).http}"
    assert watchdog.main(["--ready", f"{url}/v2/models/a/ready"]) == 1
    assert "does not respond" in capsys.readouterr().err
    assert watchdog.main(["--all-ready", url, str(tmp_path)]) == 1
    assert "holds no generated pipeline" in capsys.readouterr().err
