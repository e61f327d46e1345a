"""This module writes the files that let a pipeline have several versions.

Triton has one config for all versions of a model, but a new version may have other tensors. So
each version is a separate set of models, under the ensemble NAME_vN. The ensemble NAME is a copy
of the live version's, and is called the live config here. Loading that one config moves the
traffic from one whole set of models to another.
"""

import hashlib
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.graph.ensemble import KEEP_FILE_CONTENT
from preproc_gen.build.repository.manifest import MANIFEST, VERSIONS, Manifest, Versions
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.contract import read_contract
from preproc_gen.spec.model import Spec


def ensembles(spec: Spec) -> dict[str, str]:
    """Map each name that clients call to this version's ensemble behind that name."""
    names = {spec.name: spec.ensemble}
    if spec.serving.base64:
        names[tensors.base64_ensemble(spec.name)] = tensors.base64_ensemble(spec.ensemble)
    return names


def live_configs(repository: Path, spec: Spec) -> dict[str, pb.ModelConfig]:
    """Return the configs that make this version the live one, by the names that clients call."""
    configs_by_name = {}
    for public_name, ensemble in ensembles(spec).items():
        config = configs.read_config(repository / ensemble)
        config.name = public_name
        config.version_policy.specific.versions.append(spec.version)
        configs_by_name[public_name] = config
    return configs_by_name


def wrong_live_configs(repository: Path, spec: Spec) -> list[str]:
    """Return the names whose stored config does not run this version, which should be live."""
    wrong_names = []
    for name, expected in live_configs(repository, spec).items():
        stored = configs.read_config(repository / name)
        # The spec's text does not decide what runs, and releases have written it in different
        # ways. The contract, with its fingerprint of every step, is still compared.
        for config in (stored, expected):
            config.parameters.pop(tensors.SPEC_PARAMETER, None)
        if stored != expected:
            wrong_names.append(name)
    return wrong_names


def live_files(live: Mapping[str, pb.ModelConfig], versions: Versions) -> dict[str, bytes]:
    """Return the files of the live configs, and versions.json, by their paths."""
    files: dict[str, bytes] = {}
    for name, config in live.items():
        files[f"{name}/{versions.live}/.keep"] = KEEP_FILE_CONTENT
        files[f"{name}/{configs.CONFIG}"] = configs.as_text(config)
    # The pipeline's own name comes before NAME_base64.
    pipeline_name = next(iter(live))
    files[f"{pipeline_name}/{VERSIONS}"] = versions.as_bytes()
    return files


def as_first_version(repository: Path, manifest: Manifest) -> tuple[Manifest, dict[str, bytes]]:
    """Turn a pipeline that has no versions into its version 1.

    Returns the new manifest, and the files of the ensemble NAME_v1. The steps are not renamed or
    rewritten, because servers may be running them.
    """
    spec = manifest.spec.model_copy(update={"version": 1})
    files: dict[str, bytes] = {}
    for public_name, ensemble in ensembles(spec).items():
        config = configs.read_config(repository / public_name)
        contract = replace(read_contract(config), release=1)
        config.name = ensemble
        config.parameters[tensors.CONTRACT_PARAMETER].string_value = contract.as_json()
        config.parameters[tensors.SPEC_PARAMETER].string_value = json.dumps(
            spec.model_dump(mode="json")
        )
        files[f"{ensemble}/{configs.CONFIG}"] = configs.as_text(config)
        files[f"{ensemble}/1/.keep"] = KEEP_FILE_CONTENT
    step_hashes = {
        path: digest
        for path, digest in manifest.files.items()
        if path.partition("/")[0] not in ensembles(spec)
    }
    ensemble_hashes = {path: hashlib.sha256(data).hexdigest() for path, data in files.items()}
    first_manifest = Manifest(spec, step_hashes | ensemble_hashes)
    return first_manifest, files | {f"{spec.ensemble}/{MANIFEST}": first_manifest.as_bytes()}


def write_live_configs(repository: Path, spec: Spec) -> None:
    """Make this version the live one in the repository.

    The files are replaced one by one, because swapping the whole folder would make Triton reload
    every step.
    """
    live = live_configs(repository, spec)
    for name, config in live.items():
        _write_atomically(repository / name / str(spec.version) / ".keep", KEEP_FILE_CONTENT)
        _write_atomically(repository / name / configs.CONFIG, configs.as_text(config))
    # If only the previous version had a base64 ensemble, its live config must go.
    base64_folder = repository / tensors.base64_ensemble(spec.name)
    if base64_folder.name not in live and is_live_copy(base64_folder):
        for version_folder in base64_folder.glob("[0-9]*"):
            shutil.rmtree(version_folder)
        (base64_folder / configs.CONFIG).unlink()
    # This removes the folder only if it is empty.
    with suppress(OSError):
        base64_folder.rmdir()


def write_record(repository: Path, name: str, versions: Versions) -> None:
    """Write versions.json, which records which version is live, and which were live before."""
    _write_atomically(repository / name / VERSIONS, versions.as_bytes())


def is_live_copy(folder: Path) -> bool:
    """Return whether a model's folder holds a live config, and not a model of the user's."""
    config = configs.read_config(folder)
    return tensors.CONTRACT_PARAMETER in config.parameters and config.HasField("version_policy")


def _write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The temporary name is fixed, so that the next run replaces a file that a killed run left.
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
