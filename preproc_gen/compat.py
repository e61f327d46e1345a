"""All that this release knows of earlier ones. The SDK ships it, so it imports only for types.

The first release is version 0.1. The second added keys, the Python engine and the contract.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from preproc_gen.models.recognition.decoder import Decoder, Evidence
    from preproc_gen.spec.model import Spec
    from preproc_gen.spec.network import Network

# By section, the keys that the first release lacks. A release refuses a key that it does not know,
# so these are stored only when they are in use.
LATER_KEYS = {
    "Decode": "reduced gray",
    "Limits": "output_megapixels batch_megapixels",
    "Resize": "multiple depth max_width",
    "Margins": "front back",
    "Pad": "depth_border",
    "Tensor": "gray_formula",
    "Network": (
        "boxes_in table keypoints multi_label channels_last "
        "batch_axis max_images keep_outputs input_axes prefilter normalize_beside threads fuse "
        "source"
    ),
    "Serving": "base64 model_control max_queue queue_seconds",
    "Kubernetes": "image storage_class sub_path queue_milliseconds",
    "Spec": "version input_dtype channels engine clip tiles region then",
}
# The decoders that the first release chose by their shapes.
_FIRST_DECODERS = "yolov5 yolov8 end2end yolox yolox_decoded detr rtdetr efficient_nms"


def first_contract(spec: Mapping[str, Any], batch_size: int) -> dict[str, Any]:
    """The first release's ensembles carry only their spec. This is the contract that follows."""
    limits, resize, pad, network = spec["limits"], spec["resize"], spec["pad"], spec["model"] or {}
    decoder = network.get("decoder")
    result = {None: "pixels", "none": "outputs", "classifier": "classes"}.get(decoder, "boxes")
    options = {}

    def offer(name: str, dtype: str, low: int, high: int, default: list[float]) -> None:
        required = name in spec["per_request"]
        options[name] = {
            "dtype": dtype,
            "low": low,
            "high": high,
            "default": default,
            "required": required,
        }

    if "fill" in spec["per_request"]:
        bounds = ("float32", -65504, 65504) if pad["after_normalize"] else ("uint8", 0, 255)
        offer("fill", *bounds, pad["fill"])
    if "size" in spec["per_request"]:
        offer("size", "int32", 1, limits["request_size"], [resize["height"], resize["width"]])
    if result == "boxes":
        offer("score_threshold", "float32", 0, 1, [network["score_threshold"]])
    if decoder in ("yolov5", "yolov8", "yolox", "yolox_decoded"):
        offer("iou_threshold", "float32", 0, 1, [network["iou_threshold"]])
    exact = max((port["shape"][0] for port in network.get("inputs", ())), default=-1)
    return {
        "version": 1,
        "name": spec["name"],
        "fingerprint": "",
        "input": spec["input"],
        "limits": {
            "max_pixels": round(limits["megapixels"] * 1e6),
            "max_bytes": round(limits["megabytes"] * 1e6),
            "max_size": limits["request_size"],
            "upright": spec["decode"]["exif_orientation"],
        },
        "options": options,
        "batch_size": max(batch_size, exact, 1),
        "exact_batch": exact > 0,
        "batched_outputs": batch_size > 0,
        "merges_requests": spec["serving"]["dynamic_batching"],
        "layout": spec["tensor"]["layout"],
        "fit": resize if resize["mode"] == "not_larger" else None,
        "result": result,
        "labels": network.get("labels"),
    }


def flat_settings(spec: "Spec") -> dict[str, object]:
    """What earlier releases' steps were told of the model, under the spec's own keys."""
    told = spec.model.model_dump(mode="json", exclude={"table"}) if spec.model else {}
    return {key: value for key, value in told.items() if value is not None}


def squeezes_lines(spec: "Spec") -> bool:
    """The second release's `paddleocr` had one width, even for a model that takes any."""
    is_fixed = (spec.preset, spec.resize.width, spec.resize.max_width) == ("paddleocr", 320, None)
    return bool(is_fixed and spec.model and spec.model.image_input.shape[-1] == -1)


def first_graph_reads_stale(spec: "Spec") -> bool:
    """For a server whose graph cannot be read; see engines/dali/stale_reads.py.

    It branched on a file's format, on the order of Pillow 13's passes, and on the route through a
    linear resize on the CPU.
    """
    resize, pad = spec.resize, spec.pad
    if spec.input == "encoded" or resize.mode == "none":
        return spec.input == "encoded"
    if resize.filter == "pillow_bicubic":
        # One grey at the bottom and right of a fixed canvas was added through a reshape.
        one_grey = pad.border == "constant" and len(set(spec.fill)) == 1 and not pad.after_normalize
        plain = not spec.per_request and spec.tensor.color == "rgb" and -1 not in spec.canvas
        return spec.pads and pad.sides == "one-sided" and one_grey and plain
    sized_by_dali = (resize.rounding, resize.mode, resize.upscale) == ("dali", "not_larger", True)
    one_route = spec.crop or (sized_by_dali and "size" not in spec.per_request)
    return spec.serving.device == "cpu" and resize.filter == "opencv_linear" and not one_route


def was_passed_through(
    network: "Network",
    evidence: "Evidence",
    canvas: tuple[int, int],
    decoders: Mapping[str, "Decoder"],
) -> bool:
    """Whether the first release gave it no decoder, so that programs may read its outputs."""
    if len(network.image_input.shape) == 3 or {"db", "yunet"} & set(evidence.family):
        # It refused such a model, or had no such preset.
        return False
    if evidence.ultralytics:
        return evidence.ultralytics["task"] not in ("detect", "classify")
    outputs = network.outputs
    if any(len(port.shape) == 4 for port in outputs):
        return True
    one_row = len(outputs) == 1 and len(outputs[0].shape) == 2 and "float" in outputs[0].dtype
    if one_row and (evidence.label_count or "classifier" in evidence.family):
        return False
    declared = replace(evidence, outputs=outputs, canvas=canvas)
    for name in _FIRST_DECODERS.split():
        decoder = decoders[name]
        roles = decoder.roles(outputs)
        objects = roles and name != "rtdetr" and decoder.objection(roles, declared)
        if roles and not objects and decoder.is_likely(roles, declared):
            return False
    return True
