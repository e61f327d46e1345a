"""This module checks that the files, and the served models, are those that the spec describes."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.graph.contents import pipeline_configs
from preproc_gen.build.repository.manifest import Manifest, known_faults, read_versions
from preproc_gen.build.repository.versions import wrong_live_configs
from preproc_gen.client.core import ServedPipeline
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.contract import read_contract, steps_of
from preproc_gen.resolve.settings import flatten, show
from preproc_gen.spec.model import FORMAT, Spec

# These fields change how fast a result comes, and never the result.
_TUNING = ("instance_group", "dynamic_batching", "model_warmup", "parameters", "max_batch_size")


@dataclass(frozen=True)
class Problem:
    """Describes a fault of the whole pipeline, and not of one image."""

    cause: str
    message: str


def in_repository(repository: Path, manifest: Manifest, on_triton: bool) -> Iterator[Problem]:
    """Yield the problems in a pipeline's files. `on_triton` says whether Triton runs them."""
    yield from (Problem("regenerate", fault) for fault in known_faults(manifest.spec, repository))
    yield from _other_versions(repository, manifest)
    yield from _edits(repository, manifest, on_triton)


def _other_versions(repository: Path, manifest: Manifest) -> Iterator[Problem]:
    """Yield a problem wherever Triton would serve another version than the generated one."""
    spec = manifest.spec
    for model in manifest.models:
        for folder in sorted((repository / model).glob("[0-9]*/")):
            if folder.is_dir() and folder.name.isdecimal() and int(folder.name) > 1:
                yield Problem(
                    "version",
                    f"{model}/{folder.name}/ was not generated, and Triton serves it in place of "
                    "version 1. Remove that folder.",
                )
    record = read_versions(repository, spec.name)
    if record and record.live == spec.version:
        for name in wrong_live_configs(repository, spec):
            fix = f"Run `deploy --version {spec.version}`."
            yield Problem("version", f"{name}/{configs.CONFIG} is not the live version's. {fix}")


def _edits(repository: Path, manifest: Manifest, on_triton: bool) -> Iterator[Problem]:
    """Yield a problem for each edit that can change a result."""
    spec, expected = manifest.spec, pipeline_configs(manifest.spec)
    restore = "Set what you need through `generate`, or undo it with `regenerate --force`."
    for path in manifest.edited(repository):
        model, _, path_in_model = path.partition("/")
        if not (repository / path).is_file():
            if not path.endswith(".keep"):
                yield Problem("missing", f"{path} is missing. Generate the pipeline again.")
        elif path in manifest.weights:
            yield Problem(
                "weights",
                f"{path} is not the model that the pipeline was generated with. Run `generate "
                "--model` on the right file.",
            )
        elif path_in_model == configs.CONFIG and model in expected:
            config = configs.read_config(repository / model)
            if changes := _changed_settings(config, expected[model], spec):
                yield Problem("settings", f"{path} was edited: {changes}. {restore}")
            elif not on_triton and _wiring(config) != _wiring(expected[model]):
                message = (
                    f"{path} was edited in a way that takes effect only on Triton. "
                    "Check it with `verify --serve`."
                )
                yield Problem("edited", message)


def _wiring(config: pb.ModelConfig) -> list[tuple[str, Any]]:
    """Return the fields of a config that can change a result."""
    return [
        (field.name, value) for field, value in config.ListFields() if field.name not in _TUNING
    ]


def _by_key(settings: str) -> dict[str, Any]:
    """Return the values in a step's JSON settings by key, however deeply they are nested."""
    values_by_key = defaultdict(list)

    def collect(content: dict[str, Any]) -> None:
        for key, value in content.items():
            values_by_key[key].append(value)

    json.loads(settings, object_hook=collect)
    # A key that occurs once maps to its value, and a repeated key to the list of its values.
    return {key: values if len(values) > 1 else values[0] for key, values in values_by_key.items()}


def _changed_settings(config: pb.ModelConfig, expected: pb.ModelConfig, spec: Spec) -> str:
    """Describe how a Python step's settings differ from the spec's, or return ""."""
    if spec.format < FORMAT:
        # An earlier release's steps have other settings. Their results are still compared.
        return ""
    wanted = _by_key(configs.parameter(expected, tensors.SETTINGS_PARAMETER) or "{}")
    try:
        actual = _by_key(configs.parameter(config, tensors.SETTINGS_PARAMETER) or "{}")
    except ValueError:
        return "its settings are not JSON"
    return _differences(actual, {key: wanted[key] for key in wanted if key in actual}, "the spec")


def _differences(actual: dict[str, Any], wanted: dict[str, Any], source: str) -> str:
    """Describe the first three keys whose values differ. `source` names where `wanted` is from."""
    changed = [key for key in wanted if actual.get(key) != wanted[key]]
    return "; ".join(
        f"{key} is {show(actual.get(key))[:60]}, where {source} has {show(wanted[key])[:60]}"
        for key in changed[:3]
    )


def staleness(
    served: ServedPipeline, spec: Spec, repository: Path, manifest: Manifest
) -> Problem | None:
    """Return a problem if the server runs something other than what the repository holds."""
    served_values = flatten(spec.model_dump(mode="json", exclude={"version"}), "the spec")
    stored_values = flatten(manifest.spec.model_dump(mode="json", exclude={"version"}), "the spec")
    # A key that only the server has counts as unset in the repository.
    stored_values = dict.fromkeys(served_values) | stored_values
    difference = _differences(served_values, stored_values, "the repository")
    on_disk = read_contract(configs.read_config(repository / manifest.spec.ensemble))
    if not difference and on_disk.fingerprint == served.contract.fingerprint:
        return None
    return Problem(
        "stale_server",
        f"The server does not run what {repository} holds: "
        f"{difference or 'its model or its other files differ'}. Restart it, since the "
        "repository was regenerated after it started; or name the folder that it serves.",
    )


def on_server(served: ServedPipeline, spec: Spec) -> Iterator[Problem]:
    """Yield the problems in the versions and the settings of the served models."""
    connection = served.connection
    requested, versioned = served.ensemble, connection.config(served.name)
    # Once a pipeline has versions, its plain name is an alias that runs the live version's steps.
    is_alias = spec.version and requested.name == spec.name
    if is_alias and requested.ensemble_scheduling != versioned.ensemble_scheduling:
        message = (
            f"The served '{requested.name}' does not run the steps of '{versioned.name}'. "
            "Deploy it again."
        )
        yield Problem("version", message)
    expected = pipeline_configs(spec)
    for model in [versioned.name, *steps_of(versioned)]:
        if (versions := connection.versions(model)) != ["1"]:
            yield Problem(
                "version",
                f"The server runs version {', '.join(versions)} of '{model}', and only version 1 "
                "was generated. Remove the other folder, and restart it.",
            )
        if model not in expected:
            continue
        if changes := _changed_settings(connection.config(model), expected[model], spec):
            yield Problem(
                "settings",
                f"The served '{model}' has edited settings: {changes}. Generate the pipeline with "
                "what you need, and restart the server.",
            )
