import json

import pytest
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.client import InputError
from preproc_gen.protocol.configs import read_config
from preproc_gen.protocol.contract import read_contract
from preproc_gen.protocol.tensors import CONTRACT_PARAMETER, SPEC_PARAMETER
from tests.support import networks
from tests.support.commands import cli


@pytest.fixture
def ensemble(here):
    cli("generate", "--model", networks.colour_detector("m.onnx", 3), "--set=per_request=fill")
    return read_config(here / "model_repository" / "letterbox")


def rewritten(ensemble, change):
    """Return a config that holds only the contract, with `change` applied to each JSON object."""
    content = json.loads(ensemble.parameters[CONTRACT_PARAMETER].string_value, object_hook=change)
    config = pb.ModelConfig(name=ensemble.name)
    config.parameters[CONTRACT_PARAMETER].string_value = json.dumps(content)
    return config


def test_unknown_keys_are_ignored_at_every_level_and_the_spec_is_not_needed(ensemble):
    assert len(ensemble.parameters[CONTRACT_PARAMETER].string_value) < 1000
    for unknown_value in (1, {"a": 1}, None):
        later = rewritten(
            ensemble, lambda content, value=unknown_value: content | {"novelty": value}
        )
        assert read_contract(later) == read_contract(ensemble)


def test_a_later_version_says_to_upgrade_and_a_damaged_one_to_regenerate(ensemble):
    with pytest.raises(InputError, match="Upgrade"):
        read_contract(rewritten(ensemble, lambda content: content | {"version": 3}))
    with pytest.raises(InputError, match="regenerate"):
        read_contract(rewritten(ensemble, lambda content: {}))


def test_an_ensemble_from_version_0_1_gets_the_advice_to_regenerate(ensemble):
    del ensemble.parameters[CONTRACT_PARAMETER]
    assert SPEC_PARAMETER in ensemble.parameters
    with pytest.raises(InputError, match=r"0\.1.*preproc-gen regenerate"):
        read_contract(ensemble)
