"""Settling how the network's outputs are read, and what its classes are called."""

from collections.abc import Sequence

from preproc_gen.models.decoder_choice import (
    Reading,
    all_readings,
    best_readings,
    read_as,
)
from preproc_gen.models.labels import names_in_order
from preproc_gen.models.network_file import NetworkFile, describe
from preproc_gen.models.probing import Probes, probe
from preproc_gen.models.recognition.decoder import Evidence
from preproc_gen.models.recognition.tables import problem_with
from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import KINDS
from preproc_gen.protocol.errors import InputError
from preproc_gen.runtime.postprocessors.table import Table
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import NO_DECODER, Network


def with_decoder(
    spec: Spec, network: Network, file: NetworkFile, family: Sequence[str]
) -> tuple[Network, list[str]]:
    """The network with its batching, decoder and labels settled, and notes on them."""
    probes = probe(spec.model_copy(update={"model": network}), network, file)
    batching = dict(probes.batching)
    if network.max_images and "max_images" in batching:
        batching["max_images"] = min(network.max_images, batching["max_images"])
    network = network.model_copy(update=batching)
    evidence = _evidence(spec, network, file, family, probes)
    name = _named_decoder(network, family)
    if name == NO_DECODER:
        return _passed_through(
            network, [*probes.notes, "No decoder: the model's outputs pass through."]
        )
    notes: list[str] = []
    if name:
        reading = _asked_for(name, network, file, evidence, probes)
    else:
        reading, notes = _chosen(network, file, evidence, probes)
    kind = KINDS[reading.decoder.kind]
    usual = {
        key: value for key, value in reading.decoder.defaults.items() if key not in evidence.told
    }
    network = network.model_copy(update={"decoder": reading.name, **usual, **reading.measured})
    if not reading.decoder.batch_axis:
        network = network.model_copy(update={"batch_axis": False})
    if network.keep_outputs and (clash := _clashing_output(network)):
        raise InputError(
            f"model.keep_outputs cannot return the model's output '{clash}', because the decoder "
            "has a tensor of that name, or because it is a scalar. Remove model.keep_outputs."
        )
    network, more = _with_labels(network, file, reading)
    notes += more
    changes, more = kind.settled(spec, network, reading.decoder, file)
    first = f"Decoder: {reading.name}. {reading.summary}"
    return network.model_copy(update=changes), [first, *notes, *probes.notes, *more]


def _named_decoder(network: Network, family: Sequence[str]) -> str | None:
    name = network.decoder or ("table" if network.table else None)
    if name is None and list(family) == [NO_DECODER]:
        name = NO_DECODER
    if network.table and name != "table":
        raise InputError(f"model.table contradicts model.decoder = {name}. Remove one of them.")
    return name


def _with_labels(
    network: Network, file: NetworkFile, reading: Reading
) -> tuple[Network, list[str]]:
    kind, notes = KINDS[reading.decoder.kind], []
    if kind.names_classes:
        network = network.model_copy(update={"labels": _labels(network, file, reading)})
        if network.labels is None:
            notes.append("The model names no classes. Add --labels FILE, coco or imagenet.")
    elif network.labels and "labels" not in kind.keys:
        raise InputError(
            f"model.labels has no use: {file.path.name} is read as '{reading.name}', which has no "
            "classes. Remove them, or choose another --decoder."
        )
    return network, notes


def without_effect(network: Network) -> list[str]:
    """The keys under `model` that are set, and that the decoder cannot honour."""
    if network.decoder == NO_DECODER:
        return []
    decoder = decoder_of(network)
    ignored = KINDS[decoder.kind].ignored_keys(decoder)
    return [key for key in ignored if getattr(network, key) != Network.model_fields[key].default]


def _evidence(
    spec: Spec, network: Network, file: NetworkFile, family: Sequence[str], probes: Probes
) -> Evidence:
    outputs = network.outputs
    if probes.runs:
        shapes = {name: values.shape for name, values in probes.runs[0].items()}
        outputs = tuple(port.model_copy(update={"shape": shapes[port.name]}) for port in outputs)
    return Evidence(
        network.inputs,
        outputs,
        probes.canvas,
        file.operators,
        file.producers,
        file.ultralytics,
        family,
        len(network.labels or ()),
        bool(spec.crop),
        spec.tensor.layout == "hwc",
        network.model_fields_set,
    )


def _passed_through(network: Network, notes: list[str]) -> tuple[Network, list[str]]:
    return network.model_copy(update={"decoder": NO_DECODER}), notes


def _asked_for(
    name: str, network: Network, file: NetworkFile, evidence: Evidence, probes: Probes
) -> Reading:
    if name == "table":
        described = network.table and Table(
            **dict(network.table), keypoints=network.keypoints or (0, 3)
        )
        if problem := problem_with(described) if described else "it is missing":
            raise InputError(f"model.table: {problem}. docs/reference/decoders.md describes it.")
    reading = read_as(name, network, evidence, probes.runs)
    if reading is None or reading.ruled_out:
        fitting = [
            each.name
            for each in best_readings(all_readings(network, evidence, probes.runs), evidence)
        ]
        raise InputError(
            f"model.decoder = {name} cannot read the outputs of {file.path.name} "
            f"({describe(network.outputs)}){f': {reading.ruled_out}' if reading else ''}. Choose "
            f"{' or '.join(fitting) or 'another'}, or none to pass them through."
        )
    return reading


def _chosen(
    network: Network, file: NetworkFile, evidence: Evidence, probes: Probes
) -> tuple[Reading, list[str]]:
    readings = all_readings(network, evidence, probes.runs)
    best = best_readings(readings, evidence)
    reasons = [
        f"not {each.name}, as {each.ruled_out or each.doubt}"
        for each in readings
        if each not in best and (each.ruled_out or each.doubt)
    ]
    if len(best) == 1:
        grounds = "its metadata and shapes" if evidence.ultralytics else "its shapes"
        probed = f", and so do its values on {len(probes.runs)} probe images" if probes.runs else ""
        return best[0], ["; ".join([f"Why: {grounds} fit{probed}", *reasons]) + "."]
    fitting = [each.name for each in best or readings if not each.ruled_out]
    outputs = f"The outputs of {file.path.name} ({describe(network.outputs)})"
    if best:
        raise InputError(
            f"{outputs} fit more than one decoder: {', '.join(fitting)}. Choose one with "
            "--decoder NAME, or name the model's family with --preset."
        )
    raise InputError(
        f"{outputs} are not surely any decoder's{''.join(f'; {each}' for each in reasons)}. "
        "If you know what they mean, name it with --decoder or describe it as model.table. "
        "--decoder none passes them through."
    )


def _clashing_output(network: Network) -> str | None:
    kind = KINDS[decoder_of(network).kind]
    taken = {tensor.name for tensor in (*kind.inputs(), *kind.outputs(network))}
    # Triton's Python backend cannot pass a scalar on.
    return next(
        (port.name for port in network.outputs if port.name in taken or not port.shape), None
    )


def _labels(network: Network, file: NetworkFile, reading: Reading) -> tuple[str, ...] | None:
    labels = network.labels
    if labels is None and "names" in file.metadata:
        labels = tuple(names_in_order(file.metadata["names"], f"The metadata of {file.path}"))
    count = (
        reading.decoder.class_count(reading.roles) or len(file.metadata.get("names", ())) or None
    )
    if reading.decoder.kind == "segments" and labels and (len(labels), count) == (1, 2):
        labels = ("background", *labels)
    if labels is not None and count not in (None, len(labels)):
        raise InputError(
            f"model.labels has {len(labels)} names, but {file.path.name} scores {count} classes. "
            "Give one name for each class, in training order."
        )
    return labels
