"""Choosing the decoder and the class names, from evidence or not at all."""

from collections.abc import Sequence

from model_repo_templates.postprocess.decoding.decoder import Evidence
from preproc_gen.errors import InputError
from preproc_gen.heads.registry import DECODERS, HEADS
from preproc_gen.network import NetworkFile, describe
from preproc_gen.resolve.labels import names_in_order
from preproc_gen.spec.model import NO_DECODER, Network, Spec


def with_decoder(
    spec: Spec, network: Network, file: NetworkFile, family: Sequence[str]
) -> tuple[Network, list[str]]:
    """The network with its decoder and labels settled, and notes on both."""
    evidence = Evidence(
        network.inputs,
        network.outputs,
        spec.canvas,
        file.operators,
        file.ultralytics,
        family,
        bool(network.labels),
    )
    name = network.decoder or _chosen(evidence, network, file)
    if name == NO_DECODER:
        note = "No decoder: the model's outputs pass through. Name one with --decoder."
        return network.model_copy(update={"decoder": name}), [note]
    decoder = DECODERS[name]
    roles = decoder.roles(network.outputs)
    if roles is None or (objection := decoder.objection(roles, evidence)):
        raise InputError(
            f"model.decoder = {name} cannot read the outputs of {file.path.name} "
            f"({describe(network.outputs)}){f': {objection}' if roles else ''}. Choose another, "
            "or none to pass them through."
        )
    labels = _labels(network, file, decoder.class_count(roles))
    changes, notes = HEADS[decoder.head].settled(spec, network, decoder, file)
    if labels is None:
        notes.append("The model names no classes. Add --labels FILE, or --labels coco.")
    settled = network.model_copy(update={"decoder": name, "labels": labels, **changes})
    return settled, [f"Decoder: {name}.", *notes]


def without_effect(network: Network) -> list[str]:
    """The keys under `model` that are set, and that the decoder cannot honour."""
    if (decoder := DECODERS.get(str(network.decoder))) is None:
        return []
    ignored = HEADS[decoder.head].ignored_keys(decoder)
    return [key for key in ignored if getattr(network, key) != Network.model_fields[key].default]


def _labels(network: Network, file: NetworkFile, count: int | None) -> tuple[str, ...] | None:
    labels = network.labels
    if labels is None and "names" in file.metadata:
        labels = tuple(names_in_order(file.metadata["names"], f"The metadata of {file.path}"))
    count = count or len(file.metadata.get("names", ())) or None
    if labels is not None and count not in (None, len(labels)):
        raise InputError(
            f"model.labels has {len(labels)} names, but {file.path.name} scores {count} classes. "
            "Give one name for each class, in training order."
        )
    return labels


def _chosen(evidence: Evidence, network: Network, file: NetworkFile) -> str:
    if evidence.ultralytics:
        named = (name for name, decoder in DECODERS.items() if decoder.is_named_by(evidence))
        return next(named, NO_DECODER)
    fitting = [
        name
        for name, decoder in DECODERS.items()
        if HEADS[decoder.head].is_possible(evidence)
        and (roles := decoder.roles(evidence.outputs))
        and not decoder.objection(roles, evidence)
        and decoder.is_likely(roles, evidence)
    ]
    fitting = [name for name in fitting if name in evidence.family] or fitting
    if len(fitting) > 1:
        raise InputError(
            f"The outputs of {file.path.name} ({describe(network.outputs)}) fit more than one "
            f"decoder: {', '.join(fitting)}. Choose one with --decoder NAME, or name the "
            "model's family with --preset."
        )
    return fitting[0] if fitting else NO_DECODER
