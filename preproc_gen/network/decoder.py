"""Choosing the decoder and the class names, from evidence or not at all."""

from collections.abc import Sequence
from typing import Any, get_args

from preproc_gen import tensors
from preproc_gen.errors import InputError
from preproc_gen.network import layouts
from preproc_gen.network.reading import NetworkFile
from preproc_gen.spec.files import names_in_order
from preproc_gen.spec.importers.ultralytics import is_rtdetr, is_ultralytics
from preproc_gen.spec.model import Decoder, Network, Port, Spec
from preproc_gen.spec.signatures import second_inputs


def describe(ports: Sequence[Port]) -> str:
    return ", ".join(f"'{port.name}' {port.dtype} {list(port.shape)}" for port in ports)


def with_decoder(
    spec: Spec, network: Network, file: NetworkFile, family: Sequence[str]
) -> tuple[Network, list[str]]:
    """The network with its decoder and labels settled, and notes on both."""
    decoder = network.decoder or _from_metadata(file) or _from_shapes(spec, network, file, family)
    changes: dict[str, Any] = {"decoder": decoder}
    if decoder == "none":
        note = "No decoder: the model's outputs pass through. Name one with --decoder."
        return network.model_copy(update=changes), [note]
    found = layouts.roles(decoder, network.outputs)
    if not found or (
        decoder.startswith("yolox") and not layouts.fits_grid(decoder, found, spec.canvas)
    ):
        raise InputError(
            f"model.decoder = {decoder} cannot read the outputs of {file.path.name} "
            f"({describe(network.outputs)}). Choose another, or none to pass them through."
        )
    given_sizes = any(port.name == tensors.ORIG_TARGET_SIZES for port in second_inputs(network))
    if decoder == "rtdetr" and "scores" in found and not given_sizes:
        raise InputError(
            f"model.decoder = rtdetr needs the input 'orig_target_sizes', which {file.path.name} "
            "lacks. Choose another decoder, or none."
        )
    labels = network.labels
    if labels is None and "names" in file.metadata:
        labels = tuple(names_in_order(file.metadata["names"], f"The metadata of {file.path}"))
    count = layouts.class_count(decoder, found) or len(file.metadata.get("names", ())) or None
    if labels is not None and count not in (None, len(labels)):
        raise InputError(
            f"model.labels has {len(labels)} names, but {file.path.name} scores {count} classes. "
            "Give one name for each class, in training order."
        )
    changes["labels"] = labels
    if "softmax" not in network.model_fields_set:
        scored = file.operators[-1:] in (["Softmax"], ["Sigmoid"]) or is_ultralytics(file.metadata)
        changes["softmax"] = not scored
    notes = [f"Decoder: {decoder}."]
    if labels is None:
        notes.append("The model names no classes. Add --labels FILE, or --labels coco.")
    return network.model_copy(update=changes), notes


def _from_metadata(file: NetworkFile) -> str | None:
    metadata = file.metadata
    if not is_ultralytics(metadata):
        return None
    if metadata["task"] != "detect":
        return "classifier" if metadata["task"] == "classify" else "none"
    if is_rtdetr(metadata):
        return "rtdetr_ultralytics"
    if metadata.get("end2end") or metadata.get("args", {}).get("nms"):
        return "end2end"
    # Older exports do not record an end-to-end head; their shape has to tell.
    if "end2end" not in metadata and file.outputs and file.outputs[0].shape[-1] == 6:
        return "end2end"
    return "yolov8"


def _from_shapes(spec: Spec, network: Network, file: NetworkFile, family: Sequence[str]) -> str:
    # Prototype masks mark a segmenter, whose extra columns would pass for classes.
    if any(len(port.shape) == 4 for port in network.outputs):
        return "none"
    fitting = [
        decoder
        for decoder in get_args(Decoder)
        if decoder != "none"
        and (found := layouts.roles(decoder, network.outputs))
        and layouts.fits_grid(decoder, found, spec.canvas)
    ]
    # A row of numbers may as well be an embedding.
    is_classifier = len(network.outputs) == 1 and (network.labels or "classifier" in family)
    if "classifier" in fitting and not is_classifier:
        fitting.remove("classifier")
    if "yolox" in fitting and file.operators:
        # Decoding YOLOX's sizes takes an exponential, which its raw head never has.
        fitting.remove("yolox" if "Exp" in file.operators else "yolox_decoded")
    fitting = [decoder for decoder in fitting if decoder in family] or fitting
    if len(fitting) > 1:
        raise InputError(
            f"The outputs of {file.path.name} ({describe(network.outputs)}) fit more than one "
            f"decoder: {', '.join(fitting)}. Choose one with --decoder NAME, or name the "
            "model's family with --preset."
        )
    return fitting[0] if fitting else "none"
