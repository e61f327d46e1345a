"""A pipeline with several versions.

Triton has one config for all versions of a model, and a new version may differ in its tensors. So
each version is a set of models of its own, under the ensemble NAME_vN. NAME is a copy of the live
version's ensemble, and loading that one config moves traffic from one whole set to another.
"""

import hashlib
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.graph.contents import KEEP
from preproc_gen.build.repository.manifest import MANIFEST, VERSIONS, Manifest, Versions
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.contract import read_contract
from preproc_gen.spec.model import Spec


def ensembles(spec: Spec) -> dict[str, str]:
    """Each of a version's ensembles, by the name under which it takes traffic."""
    names = {spec.name: spec.ensemble}
    if spec.serving.base64:
        names[tensors.base64_ensemble(spec.name)] = tensors.base64_ensemble(spec.ensemble)
    return names


def _with_spec(config: pb.ModelConfig, spec: Spec) -> None:
    config.parameters[tensors.SPEC_PARAMETER].string_value = json.dumps(
        spec.model_dump(mode="json")
    )


def live_configs(repository: Path, spec: Spec) -> dict[str, pb.ModelConfig]:
    """The configs that make this version the live one."""
    found = {}
    for name, own in ensembles(spec).items():
        config = found[name] = configs.read_config(repository / own)
        config.name = name
        config.version_policy.specific.versions.append(spec.version)
        if spec.version == 1:
            # Its steps have the names that the first release's SDK expects, so that may read it.
            _with_spec(config, spec.model_copy(update={"version": None}))
    return found


def live_files(live: Mapping[str, pb.ModelConfig], versions: Versions) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for name, config in live.items():
        files |= {
            f"{name}/{versions.live}/.keep": KEEP,
            f"{name}/{configs.CONFIG}": configs.as_text(config),
        }
    return files | {f"{next(iter(live))}/{VERSIONS}": versions.as_bytes()}


def as_first_version(repository: Path, manifest: Manifest) -> tuple[Manifest, dict[str, bytes]]:
    """An ensemble NAME_v1 and its manifest. The steps stay as servers are running them."""
    spec = manifest.spec.model_copy(update={"version": 1})
    files: dict[str, bytes] = {}
    for name, own in ensembles(spec).items():
        config = configs.read_config(repository / name)
        contract = replace(read_contract(config), release=1)
        config.name = own
        config.parameters[tensors.CONTRACT_PARAMETER].string_value = contract.as_json()
        _with_spec(config, spec)
        files |= {f"{own}/{configs.CONFIG}": configs.as_text(config), f"{own}/1/.keep": KEEP}
    steps = {
        path: digest
        for path, digest in manifest.files.items()
        if path.partition("/")[0] not in ensembles(spec)
    }
    first = Manifest(
        spec, steps | {path: hashlib.sha256(data).hexdigest() for path, data in files.items()}
    )
    return first, files | {f"{spec.ensemble}/{MANIFEST}": first.as_bytes()}


def _replace(path: Path, data: bytes) -> None:
    """Under one name, so that the next run takes away what a killed one left."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def write_live_configs(repository: Path, spec: Spec) -> None:
    """File by file. Swapping the folder would make Triton reload every step."""
    live = live_configs(repository, spec)
    for name, config in live.items():
        _replace(repository / name / str(spec.version) / ".keep", KEEP)
        _replace(repository / name / configs.CONFIG, configs.as_text(config))
    text = repository / tensors.base64_ensemble(spec.name)
    if text.name not in live and is_live_copy(text):
        for version in text.glob("[0-9]*"):
            shutil.rmtree(version)
        (text / configs.CONFIG).unlink()
    with suppress(OSError):
        text.rmdir()


def write_record(repository: Path, name: str, versions: Versions) -> None:
    _replace(repository / name / VERSIONS, versions.as_bytes())


def is_live_copy(folder: Path) -> bool:
    config = configs.read_config(folder)
    return tensors.CONTRACT_PARAMETER in config.parameters and config.HasField("version_policy")
