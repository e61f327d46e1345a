"""This module produces every file of one pipeline, by its path in the repository."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.graph.contract import contract_of
from preproc_gen.build.graph.ensemble import KEEP_FILE_CONTENT, ensemble
from preproc_gen.build.graph.steps import all_steps, ensembles_of
from preproc_gen.build.step import Content, Step
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.protocol import configs, tensors
from preproc_gen.spec.model import Spec


def pipeline_configs(spec: Spec) -> dict[str, pb.ModelConfig]:
    """Return each model's config by its name, without the ensembles' contract and stored spec."""
    model_configs = {name: step.config for name, step in all_steps(spec).items()}
    for name, steps in ensembles_of(spec).items():
        model_configs[name] = ensemble(name, steps)
    return model_configs


def pipeline_files(spec: Spec, network: NetworkFile | None) -> dict[str, Content]:
    """Return the contents of every file of the pipeline's models, by their relative paths."""
    contents: dict[str, Content] = {}
    for name, step in all_steps(spec, network).items():
        for path, content in step.files().items():
            contents[f"{name}/{path}"] = content
        contents[f"{name}/{configs.CONFIG}"] = configs.as_text(step.config)
    fingerprint = _fingerprint(contents)
    for name, config in ensemble_configs(spec, ensembles_of(spec, network), fingerprint).items():
        contents[f"{name}/{configs.CONFIG}"] = configs.as_text(config)
        contents[f"{name}/1/.keep"] = KEEP_FILE_CONTENT
    return contents


def ensemble_configs(
    spec: Spec, ensembles: Mapping[str, Sequence[Step]], fingerprint: str
) -> dict[str, pb.ModelConfig]:
    """Return each ensemble's config. All but NAME_preprocess carry the contract and the spec."""
    contract = contract_of(spec, ensembles[spec.ensemble], fingerprint).as_json()
    stored_spec = json.dumps(spec.model_dump(mode="json"))
    model_configs = {name: ensemble(name, steps) for name, steps in ensembles.items()}
    for name, config in model_configs.items():
        if name != tensors.preprocess_model(spec.stem):
            config.parameters[tensors.CONTRACT_PARAMETER].string_value = contract
            config.parameters[tensors.SPEC_PARAMETER].string_value = stored_spec
    return model_configs


def _fingerprint(contents: Mapping[str, Content]) -> str:
    """Return a short hash that changes with the path or the content of any of these files."""
    digest = hashlib.sha256()
    for path, content in sorted(contents.items()):
        digest.update(path.encode())
        chunks = [content] if isinstance(content, bytes) else content.chunks()
        for chunk in chunks:
            digest.update(chunk)
    return digest.hexdigest()[:16]
