"""This module decides how a network's outputs are decoded, and what its classes are called."""

from collections.abc import Sequence

from preproc_gen.models.decoder_choice import (
    Match,
    all_matches,
    best_matches,
    closest_match,
    is_candidate,
    match_decoder,
)
from preproc_gen.models.decoders.custom_table import problem_with_table, table_of
from preproc_gen.models.labels import names_in_order
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.probing import Probes, probe
from preproc_gen.models.recognition.decoder import Evidence
from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import KINDS
from preproc_gen.protocol.errors import InputError, Reasoning
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import NO_DECODER, Network


def with_decoder(
    spec: Spec, network: Network, file: NetworkFile, family: Sequence[str]
) -> tuple[Network, list[str]]:
    """Return the network with its batching, decoder and labels decided, and notes for the user.

    `family` names the decoders that the preset or the imported settings expect.

    Raises:
        InputError: No decoder fits the outputs, several fit, or the user's choice does not.
    """
    probes = probe(spec.model_copy(update={"model": network}), network, file)
    batching = dict(probes.batching)
    if network.max_images and "max_images" in batching:
        batching["max_images"] = min(network.max_images, batching["max_images"])
    network = network.model_copy(update=batching)
    evidence = _collect_evidence(spec, network, file, family, probes)

    name = _explicit_decoder(network, family)
    if name == NO_DECODER:
        note = "There is no decoder, so the pipeline returns the model's raw outputs."
        return network.model_copy(update={"decoder": NO_DECODER}), [*probes.notes, note]
    reasons: list[str] = []
    if name:
        match = _check_explicit_decoder(name, network, file, evidence, probes)
    else:
        match, reasons = _choose_decoder(network, file, evidence, probes)

    network = _with_settings_of(match, network, evidence)
    network, label_notes = _with_labels(network, file, match)
    changes, kind_notes = KINDS[match.decoder.kind].derive_settings(
        spec, network, match.decoder, file
    )
    summary = f"Decoder: {match.name}. {match.decoder.summary}"
    if network.swapped_axes:
        summary += " This model has the last two axes swapped (model.swapped_axes)."
    notes = [Reasoning(summary), *reasons, *label_notes, *probes.notes, *kind_notes]
    return network.model_copy(update=changes), notes


def ignored_model_keys(network: Network) -> list[str]:
    """Return the keys under `model` that are set, although the decoder cannot use them."""
    if network.decoder == NO_DECODER:
        return []
    decoder = decoder_of(network)
    ignored = KINDS[decoder.kind].ignored_keys(decoder)
    return [key for key in ignored if getattr(network, key) != Network.model_fields[key].default]


def _collect_evidence(
    spec: Spec, network: Network, file: NetworkFile, family: Sequence[str], probes: Probes
) -> Evidence:
    """Return what the decoders examine: the file, the settings and the probes' shapes."""
    outputs = network.outputs
    if probes.runs:
        shapes = {name: values.shape for name, values in probes.runs[0].items()}
        outputs = tuple(port.model_copy(update={"shape": shapes[port.name]}) for port in outputs)
    return Evidence(
        inputs=network.inputs,
        outputs=outputs,
        canvas=probes.canvas,
        operators=file.operators,
        producers=file.producers,
        ultralytics=file.ultralytics,
        family=family,
        label_count=len(network.labels or ()) or _label_count_in_metadata(file),
        crops=bool(spec.crop),
        channels_last=spec.tensor.layout == "hwc",
        explicit_keys=network.model_fields_set,
        preset=spec.preset,
    )


def _label_count_in_metadata(file: NetworkFile) -> int:
    names = file.metadata.get("names")
    return len(names) if isinstance(names, (dict, list, tuple)) else 0


def _explicit_decoder(network: Network, family: Sequence[str]) -> str | None:
    """Return the decoder that the settings name, or None if it has to be recognised."""
    if network.table:
        if network.decoder not in (None, "table"):
            raise InputError(
                f"model.table describes a layout of its own, but model.decoder is "
                f"{network.decoder}. Remove one of them."
            )
        return "table"
    if network.decoder is None and list(family) == [NO_DECODER]:
        return NO_DECODER
    return network.decoder


def _describe_outputs(evidence: Evidence) -> str:
    return ", ".join(f"{port.name} {list(port.shape)}" for port in evidence.outputs)


def _check_explicit_decoder(
    name: str, network: Network, file: NetworkFile, evidence: Evidence, probes: Probes
) -> Match:
    """Test the decoder that the settings name. Refuse it if it cannot read the outputs."""
    if name == "table":
        problem: str | None = "it is missing; add it"
        if network.table:
            problem = problem_with_table(table_of(network))
        if problem:
            raise InputError(f"model.table: {problem}. See docs/reference/decoders.md.")
    match = match_decoder(name, network, evidence, probes.runs)
    if match and not match.ruled_out:
        return match
    reason = match.ruled_out if match else "it expects other shapes, types or names"
    fitting = best_matches(all_matches(network, evidence, probes.runs), evidence)
    alternatives = " or ".join(alternative.name for alternative in fitting) or "another decoder"
    raise InputError(
        f"The decoder `{name}` cannot read the outputs of {file.path.name} "
        f"({_describe_outputs(evidence)}), because {reason}. Choose {alternatives}, or use "
        "--decoder none to return the raw outputs."
    )


def _choose_decoder(
    network: Network, file: NetworkFile, evidence: Evidence, probes: Probes
) -> tuple[Match, list[str]]:
    """Return the only decoder that fits, and a note that says why it was chosen."""
    matches = all_matches(network, evidence, probes.runs)
    best = best_matches(matches, evidence)
    outputs = f"{file.path.name}: {_describe_outputs(evidence)}"
    if not best:
        raise _unrecognised_outputs(outputs, closest_match(matches, evidence))
    if len(best) > 1:
        raise InputError(
            f"More than one decoder fits the outputs of {outputs}. Choose "
            f"{' or '.join(match.name for match in best)} with --decoder, or name the model's "
            "family with --preset."
        )

    chosen = best[0]
    fitting_evidence = "metadata and shapes" if evidence.ultralytics else "shapes"
    sentences = [f"Why: the model's {fitting_evidence} fit."]
    if probes.runs:
        sentences.append(f"So do its values on {len(probes.runs)} probe images.")
    for match in matches:
        reason = match.ruled_out or match.doubt
        if reason and match is not chosen and is_candidate(match, evidence):
            sentences.append(f"It is not {match.name}, because {reason}.")
    return chosen, [Reasoning(" ".join(sentences))]


def _unrecognised_outputs(outputs: str, closest: Match | None) -> InputError:
    """Return the error for outputs that no decoder fits. `outputs` describes them."""
    message = f"Could not recognise the outputs of {outputs}. Choose a decoder with --decoder"
    if closest:
        message += f"; the closest is `{closest.name}`"
        if reason := closest.ruled_out or closest.doubt:
            message += f". It was not chosen because {reason}"
    message += ". Use --decoder none to return the raw outputs"
    if closest is None or closest.decoder.kind == "boxes":
        message += ", or describe a layout of boxes as model.table"
    return InputError(f"{message}.")


def _with_settings_of(match: Match, network: Network, evidence: Evidence) -> Network:
    """Return the network with the decoder's name, its defaults, and what the probes showed."""
    decoder = match.decoder
    if network.swapped_axes and not decoder.can_swap_axes:
        raise InputError(
            f"model.swapped_axes has no effect with the decoder `{match.name}`. Remove it. For "
            "a map, set model.channels_last; for a model.table, set its key `transposed`."
        )
    defaults = {
        key: value for key, value in decoder.defaults.items() if key not in evidence.explicit_keys
    }
    network = network.model_copy(
        update={"decoder": match.name, **defaults, **match.inferred_settings}
    )
    if not decoder.batch_axis:
        network = network.model_copy(update={"batch_axis": False})
    if network.keep_outputs:
        _check_outputs_can_be_kept(network)
    return network


def _check_outputs_can_be_kept(network: Network) -> None:
    """Refuse `model.keep_outputs` if a raw output cannot be returned beside the result."""
    kind = KINDS[decoder_of(network).kind]
    decoder_tensors = {tensor.name for tensor in (*kind.inputs(), *kind.outputs(network))}
    for port in network.outputs:
        if port.name in decoder_tensors:
            problem = "the decoder has a tensor of the same name"
        elif not port.shape:
            problem = "Triton's Python backend cannot pass on a scalar"
        else:
            continue
        raise InputError(
            f"model.keep_outputs cannot return the model's output '{port.name}', because "
            f"{problem}. Remove model.keep_outputs."
        )


def _with_labels(network: Network, file: NetworkFile, match: Match) -> tuple[Network, list[str]]:
    """Return the network with its class names, and notes. Refuse labels that have no use."""
    kind = KINDS[match.decoder.kind]
    if not kind.has_class_names:
        if network.labels and "labels" not in kind.keys:
            raise InputError(
                f"model.labels has no use: {file.path.name} is read as '{match.name}', which has "
                "no classes. Remove the labels, or choose another --decoder."
            )
        return network, []
    labels = _class_names(network, file, match)
    notes = [] if labels else ["The model names no classes. Add --labels FILE, coco or imagenet."]
    return network.model_copy(update={"labels": labels}), notes


def _class_names(network: Network, file: NetworkFile, match: Match) -> tuple[str, ...] | None:
    """Return the user's labels or else the file's, checked against the number of classes."""
    labels = network.labels
    if labels is None and "names" in file.metadata:
        labels = tuple(names_in_order(file.metadata["names"], f"The metadata of {file.path}"))
    if labels is None:
        return None
    class_count = match.decoder.class_count(match.roles) or _label_count_in_metadata(file)
    if match.decoder.kind == "segments" and len(labels) == 1 and class_count == 2:
        # The label file of a binary segmenter usually names only the foreground.
        labels = ("background", *labels)
    if class_count and class_count != len(labels):
        raise InputError(
            f"model.labels has {len(labels)} names, but {file.path.name} scores {class_count} "
            "classes. Give one name for each class, in training order."
        )
    return labels
