"""This module lists what differs between two pipelines, without running either of them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from preproc_gen.build.repository.manifest import Manifest, find_manifest
from preproc_gen.client.core import spec_in
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.errors import WarningNote, listing
from preproc_gen.spec.migrations import stored_spec
from preproc_gen.spec.model import Spec

# Later stages have names. This key stands for the first network, which has none.
FIRST_STAGE = ""
# These keys say nothing about behaviour, or are reported in another way.
_UNLISTED_KEYS = {
    "format",
    "name",
    "version",
    "then",
    "model.inputs",
    "model.outputs",
    "model.labels",
}


@dataclass(frozen=True)
class Description:
    """Holds the facts about one version of a pipeline that can be compared."""

    spec: Spec
    # The config of its ensemble, as Triton's protobuf message.
    ensemble: Any
    # The hashes of each stage's network files. None for a server, which does not report them.
    network_hashes: Mapping[str, Sequence[str]] | None

    @classmethod
    def from_repository(cls, repository: Path, manifest: Manifest) -> "Description":
        """Describe a version from its files."""
        spec = manifest.spec
        hashes = {
            name: _network_hashes(manifest, stage) for name, stage in _stages_by_name(spec).items()
        }
        return cls(spec, configs.read_config(repository / spec.ensemble), hashes)

    @classmethod
    def from_server(cls, ensemble: Any, url: str) -> "Description":
        """Describe a version from the config that a server reports for its ensemble."""
        return cls(stored_spec(spec_in(ensemble), f"'{ensemble.name}' at {url}"), ensemble, None)


@dataclass
class Changes:
    """Holds the differences between a baseline and a candidate, each as a line for the user."""

    settings: list[str] = field(default_factory=list)
    # A line for each network that has other weights, or that runs in another precision.
    networks: list[str] = field(default_factory=list)
    # The endpoints, inputs, outputs and labels that only the candidate has.
    added: list[str] = field(default_factory=list)
    # What the baseline's clients may rely on, and the candidate removes or alters.
    breaking: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        """Return every difference, the most important first."""
        return [*self.breaking, *self.networks, *self.added, *self.settings]


def find_changes(baseline: Description, candidate: Description) -> Changes:
    """Return the differences in settings, networks, endpoints, tensors and labels."""
    changes = Changes()
    _compare_endpoints(baseline.spec, candidate.spec, changes)
    _compare_tensors(baseline.ensemble, candidate.ensemble, changes)
    old_stages, new_stages = _stages_by_name(baseline.spec), _stages_by_name(candidate.spec)
    for name in old_stages | new_stages:
        if name not in new_stages:
            changes.breaking.append(f"The stage '{name}' is removed.")
        elif name not in old_stages:
            changes.networks.append(f"The stage '{name}' is added, with a network of its own.")
        else:
            _compare_labels(name, old_stages[name], new_stages[name], changes)
            _compare_settings(name, old_stages[name], new_stages[name], changes)
            if has_same_network(name, baseline, candidate) is False:
                changes.networks.append(_network_change(name, old_stages[name], new_stages[name]))
    return changes


def changes_from_live_version(repository: Path, spec: Spec) -> list[str]:
    """Return the notes that `generate --new-version` prints about the version that it wrote."""
    live = find_manifest(repository, spec.name)
    changes = find_changes(
        Description.from_repository(repository, live),
        Description.from_repository(repository, find_manifest(repository, spec.ensemble)),
    )
    title = f"Version {spec.version} compared with the live version {live.spec.version}"
    if not changes.lines():
        return [f"{title}: the settings, network, endpoints, outputs and labels are the same."]
    notes = ["\n  ".join([f"{title}:", *changes.lines()])]
    if changes.networks:
        notes.append("The network is different, so `deploy` needs --images to compare the results.")
    if changes.breaking:
        notes.append(
            WarningNote(
                "this version removes or alters something that clients may use, so `deploy` will "
                "refuse it without --accept-changes. A new version inherits no settings. If you "
                "left out a flag, generate it again with every flag."
            )
        )
    return notes


def has_same_network(stage: str, baseline: Description, candidate: Description) -> bool | None:
    """Return whether a stage that both pipelines have runs the same network, or None if unknown."""
    old, new = _stages_by_name(baseline.spec)[stage], _stages_by_name(candidate.spec)[stage]
    if _accelerator_text(old) != _accelerator_text(new):
        return False
    if baseline.network_hashes is None or candidate.network_hashes is None:
        return None
    return baseline.network_hashes[stage] == candidate.network_hashes[stage]


def _stages_by_name(spec: Spec) -> dict[str, Spec]:
    names = [FIRST_STAGE, *(stage.name for stage in spec.then)]
    return dict(zip(names, spec.stages, strict=True))


def _network_hashes(manifest: Manifest, stage: Spec) -> list[str]:
    """Return the hashes of the files that the user supplied as this stage's network.

    A copy that `generate` rewrote, such as the fused file, is the same network and is left out.
    """
    folder = f"{tensors.network_model(stage.stem)}/"
    return sorted(
        digest
        for path, digest in manifest.weights.items()
        if path.startswith(folder) and digest in manifest.original_weights
    )


def _accelerator_text(stage: Spec) -> str:
    """Return words such as " under tensorrt in float16", or "" if there is no accelerator."""
    if stage.model and stage.model.accelerator:
        return f" under {stage.model.accelerator} in {stage.model.precision}"
    return ""


def _of_stage(name: str) -> str:
    """Return the words that name a later stage in a message, or "" for the first stage."""
    return "" if name == FIRST_STAGE else f" of the stage '{name}'"


def _describe_network(stage: Spec) -> str:
    if not stage.model:
        return "none"
    return f"{stage.model.source or stage.model.path}{_accelerator_text(stage)}"


def _network_change(name: str, old: Spec, new: Spec) -> str:
    """Return the line which says that the stage called `name` runs a different network."""
    old_text, new_text = _describe_network(old), _describe_network(new)
    if old_text == new_text:
        return f"The network{_of_stage(name)} is different: {new_text} has other contents."
    return f"The network{_of_stage(name)} is different: {old_text} -> {new_text}."


def _compare_endpoints(old: Spec, new: Spec, changes: Changes) -> None:
    if old.serving.base64 and not new.serving.base64:
        endpoint = tensors.base64_ensemble(old.name)
        changes.breaking.append(f"The endpoint '{endpoint}' is removed. --base64 keeps it.")
    if new.serving.base64 and not old.serving.base64:
        changes.added.append(f"The endpoint '{tensors.base64_ensemble(new.name)}' is added.")
    if old.input != new.input:
        changes.breaking.append(f"The kind of input changes from {old.input} to {new.input}.")


def _compare_tensors(old: Any, new: Any, changes: Changes) -> None:
    """Compare the inputs and outputs of two ensembles."""
    for direction in ("input", "output"):
        old_tensors = {tensor.name: tensor for tensor in getattr(old, direction)}
        new_tensors = {tensor.name: tensor for tensor in getattr(new, direction)}
        if removed := [name for name in old_tensors if name not in new_tensors]:
            changes.breaking.append(f"These {direction}s are removed: {', '.join(removed)}.")
        if added := [name for name in new_tensors if name not in old_tensors]:
            changes.added.append(f"These {direction}s are added: {', '.join(added)}.")
        for name, tensor in new_tensors.items():
            if name in old_tensors:
                before = _type_and_shape(old, old_tensors[name])
                _compare_tensor(
                    f"{direction} '{name}'", before, _type_and_shape(new, tensor), changes
                )

    already_sent = {tensor.name for tensor in old.input if not tensor.optional}
    for tensor in new.input:
        if not tensor.optional and tensor.name not in already_sent:
            changes.breaking.append(f"Requests must now include the input '{tensor.name}'.")


def _type_and_shape(ensemble: Any, tensor: Any) -> tuple[str, list[int]]:
    batch_axis = [-1] if ensemble.max_batch_size else []
    return configs.numpy_type(tensor), [*batch_axis, *tensor.dims]


def _compare_tensor(
    title: str, old: tuple[str, list[int]], new: tuple[str, list[int]], changes: Changes
) -> None:
    (old_type, old_shape), (new_type, new_shape) = old, new
    line = f"The {title} changes from {old_type} {old_shape} to {new_type} {new_shape}."
    # Every reply states its shape, so a client can still read an axis whose length changed.
    if old_type != new_type or len(old_shape) != len(new_shape):
        changes.breaking.append(line)
    elif old_shape != new_shape:
        changes.settings.append(line)


def _compare_labels(name: str, old: Spec, new: Spec, changes: Changes) -> None:
    old_labels = (old.model and old.model.labels) or ()
    new_labels = (new.model and new.model.labels) or ()
    subject = f"The labels{_of_stage(name)}"
    if old_labels and not new_labels:
        changes.breaking.append(f"{subject} are removed. --labels keeps them.")
        return
    altered = []
    for number, label in enumerate(old_labels):
        if number >= len(new_labels):
            altered.append(f"class {number} '{label}' is removed")
        elif new_labels[number] != label:
            altered.append(f"class {number} '{label}' becomes '{new_labels[number]}'")
    if altered:
        changes.breaking.append(f"{subject} change: {listing(altered)}.")
    if added := new_labels[len(old_labels) :]:
        changes.added.append(f"{subject} gain {listing(added)}.")


def _compare_settings(name: str, old: Spec, new: Spec, changes: Changes) -> None:
    old_values = _by_dotted_key(old.model_dump(mode="json"))
    new_values = _by_dotted_key(new.model_dump(mode="json"))
    for key in old_values | new_values:
        # A later stage is served with the settings of the whole pipeline.
        is_repeated = name != FIRST_STAGE and key.startswith("serving.")
        # A network that is added or removed is reported as a whole, and not key by key.
        is_implied = key.partition(".")[0] == "model" and not (old.model and new.model)
        if key in _UNLISTED_KEYS or is_repeated or is_implied:
            continue
        if old_values.get(key) != new_values.get(key):
            before, after = json.dumps(old_values.get(key)), json.dumps(new_values.get(key))
            changes.settings.append(f"{key}{_of_stage(name)}: {before} -> {after}")


def _by_dotted_key(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested settings into keys such as `resize.height`."""
    values: dict[str, Any] = {}
    for key, value in section.items():
        if isinstance(value, dict):
            values |= _by_dotted_key(value, f"{prefix}{key}.")
        else:
            values[prefix + key] = value
    return values
