"""Every file of one pipeline, by its path in the repository."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.graph.contract import contract_of
from preproc_gen.build.graph.ensemble import ensemble
from preproc_gen.build.graph.steps import all_steps, ensembles_of
from preproc_gen.build.step import Content, Step
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.protocol import configs, tensors
from preproc_gen.spec.model import Spec

KEEP = b"Triton needs this folder, which git and S3 drop when empty.\n"


def pipeline_configs(spec: Spec) -> dict[str, pb.ModelConfig]:
    """Each model's config by its name. The ensembles lack their parameters."""
    ensembles = ensembles_of(spec)
    found = {name: step.config for name, step in all_steps(spec).items()}
    return found | {name: ensemble(name, steps) for name, steps in ensembles.items()}


def pipeline_files(spec: Spec, network: NetworkFile | None) -> dict[str, Content]:
    ensembles = ensembles_of(spec, network)
    contents: dict[str, Content] = {}
    for name, step in all_steps(spec, network).items():
        contents |= {f"{name}/{path}": content for path, content in step.files().items()}
        contents[f"{name}/{configs.CONFIG}"] = configs.as_text(step.config)
    for name, config in ensemble_configs(spec, ensembles, _fingerprint(contents)).items():
        contents |= {f"{name}/{configs.CONFIG}": configs.as_text(config), f"{name}/1/.keep": KEEP}
    return contents


def ensemble_configs(
    spec: Spec, ensembles: Mapping[str, Sequence[Step]], fingerprint: str
) -> dict[str, pb.ModelConfig]:
    contract = contract_of(spec, ensembles[spec.ensemble], fingerprint)
    found = {name: ensemble(name, steps) for name, steps in ensembles.items()}
    for name, config in found.items():
        if name != tensors.preprocess_model(spec.stem):
            config.parameters[tensors.CONTRACT_PARAMETER].string_value = contract.as_json()
            stored = json.dumps(spec.model_dump(mode="json"))
            config.parameters[tensors.SPEC_PARAMETER].string_value = stored
    return found


def _fingerprint(contents: Mapping[str, Content]) -> str:
    digest = hashlib.sha256()
    for path, content in sorted(contents.items()):
        digest.update(path.encode())
        for chunk in [content] if isinstance(content, bytes) else content.chunks():
            digest.update(chunk)
    return digest.hexdigest()[:16]
