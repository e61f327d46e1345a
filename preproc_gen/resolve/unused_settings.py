"""This module warns about settings that the user gave and that have no effect on the pipeline."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from preproc_gen.build.graph.fragments import score_prefilter
from preproc_gen.build.repository.container import needs_gpu
from preproc_gen.models.network_file import is_plan
from preproc_gen.models.result_kinds.boxes import layout_of
from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import kind_of
from preproc_gen.protocol.errors import WarningNote
from preproc_gen.resolve.settings import Layer, Settings
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

# Each `_unused_by_*` function yields these pairs. The first string lists the keys that have no
# effect on a spec, separated by spaces, and the second gives the reason.
Unused = tuple[str, str]

# The keys under `model` that only some decoders read.
_DECODER_KEYS = (
    "labels",
    "score_threshold",
    "iou_threshold",
    "class_agnostic",
    "max_detections",
    "top_k",
    "softmax",
    "multi_label",
    "channels_last",
    "swapped_axes",
    "keypoints",
    "boxes_in",
    "prefilter",
    "keep_outputs",
    "blank",
)
# Resolving may replace the user's value of these keys, for these reasons.
_OVERRIDE_REASONS = {
    "serving.guard": "DALI always has a guard in front of it for files, and when fused",
    "serving.max_batch_size": "the model's static batch is larger",
    "model.input_axes": "the model's input has another number of axes",
    "model.max_images": "the model supports only a smaller batch",
    "model.softmax": "the model's outputs show otherwise",
    "model.multi_label": "the model's outputs show otherwise",
    "model.batch_axis": "the model's outputs show otherwise",
}


def unused_setting_warnings(spec: Spec, explicit: Settings) -> list[str]:
    """Return one warning for each group of explicit settings that have no effect."""
    reason_by_key: dict[str, str] = {}
    checks = (
        _unused_by_input,
        _unused_by_resize,
        _unused_by_padding,
        _unused_by_network,
        _unused_by_serving,
        _unused_by_deployment,
        _unused_by_region,
    )
    for check in checks:
        for keys, reason in check(spec):
            for key in keys.split():
                reason_by_key.setdefault(key, reason)

    # Keys with the same source and the same reason share one warning.
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, layer in explicit.explicit_keys().items():
        if _was_overridden(spec, key, layer.values.get(key)):
            groups[layer.origin, _OVERRIDE_REASONS[key]].append(key)
        elif key in reason_by_key and _is_deliberate(spec, key, layer):
            groups[layer.origin, reason_by_key[key]].append(key)

    warnings: list[str] = []
    for (origin, reason), group in groups.items():
        verb = "has" if len(group) == 1 else "have"
        warnings.append(
            WarningNote(f"{' and '.join(group)} (from {origin}) {verb} no effect: {reason}.")
        )
    return warnings


def _is_deliberate(spec: Spec, key: str, layer: Layer) -> bool:
    """Return whether the user chose this key's value, and did not only repeat a default.

    A spec file that `preproc-gen presets NAME` printed spells out many defaults.
    """
    if key in layer.values and layer.values[key] is None:
        return False
    # A flag is always deliberate. A complete spec holds no unused fill to compare with the default.
    if layer.origin.startswith("--") or key == "pad.fill":
        return True
    value, field = _value_and_field(spec, key)
    return value != field.default


def _was_overridden(spec: Spec, key: str, explicit_value: object) -> bool:
    """Return whether resolving has replaced the user's value of this key with another."""
    if key not in _OVERRIDE_REASONS or explicit_value is None:
        return False
    value, field = _value_and_field(spec, key)
    # The user's value is converted as the spec converts it, so that "8" equals 8.
    converted = TypeAdapter(field.rebuild_annotation()).validate_python(explicit_value)
    return converted != value


def _value_and_field(spec: Spec, key: str) -> tuple[Any, FieldInfo]:
    """Return a dotted key's resolved value, and its declaration."""
    *parents, name = key.split(".")
    section: BaseModel = spec
    for parent in parents:
        section = getattr(section, parent)
    return getattr(section, name), type(section).model_fields[name]


def _unused_by_input(spec: Spec) -> Iterator[Unused]:
    if spec.input != "encoded":
        yield "limits.megabytes limits.batch_megapixels", "it limits files, not arrays"
        if not spec.takes_photos:
            yield "decode.exif_orientation", "an array has no EXIF data"
            yield "decode.alpha decode.bits", "an array is not decoded"
    if "size" not in spec.per_request:
        yield "limits.request_size", "no request chooses its size"
    limits = upload_limits(spec)
    is_unbounded_array = -1 in spec.extent and (spec.axes != 2 or spec.tensor_channels > 3)
    if not (limits.covered_side or limits.spread_side or is_unbounded_array):
        yield "limits.output_megapixels", "no input can be enlarged without bound"
    if spec.input != "clip" or not spec.clip.frames:
        yield "clip.sampling", "no frames are chosen"
    if spec.input == "signal":
        yield "resize.height pad.axes", "a signal has only a width"


def _unused_by_resize(spec: Spec) -> Iterator[Unused]:
    mode = spec.resize.mode
    if mode == "none":
        yield "resize.height resize.width resize.depth decode.reduced", "nothing is resized"
        yield "resize.filter resize.rounding resize.upscale", "nothing is resized"
    elif mode == "stretch":
        yield "resize.rounding resize.upscale", "a stretch gives exactly the target size"
    elif mode == "at_least":
        yield "resize.rounding", "at_least has its own rounding"
    elif mode == "not_larger" and spec.input == "signal":
        yield "resize.filter resize.rounding resize.upscale", "the signal is only padded"


def _unused_by_padding(spec: Spec) -> Iterator[Unused]:
    pad = spec.pad
    if not spec.pads:
        yield "pad.axes pad.odd_pixel pad.stride", "nothing is padded"
        if pad.sides != "none":
            yield "pad.sides", "nothing is padded"
        if not spec.clip.frames:
            yield "pad.fill pad.border pad.depth_border pad.after_normalize", "nothing is padded"
    if pad.margins:
        yield "pad.sides pad.odd_pixel", "margins fix the padding on each side"
    if pad.sides == "one-sided":
        yield "pad.odd_pixel", "all of the padding is on one side"
    if not spec.uses_fill:
        yield "pad.after_normalize", "no border is a constant"
    default_fill = spec.changed("pad", fill=None, after_normalize=False).fill
    are_all_zero = not any([*spec.fill, *default_fill, *spec.mean])
    if are_all_zero and "fill" not in spec.per_request:
        yield "pad.after_normalize", "a fill of 0 is 0 before normalising and after it"
    if spec.resize.mode == "fit_height" and pad.axes == "width":
        yield "pad.axes", "only the width is ever padded"


def _unused_by_network(spec: Spec) -> Iterator[Unused]:
    network = spec.model
    if network is None:
        return
    kind = kind_of(spec)
    used_keys: set[str] = set()
    if spec.decoder:
        used_keys = {*kind.keys, "keep_outputs", "swapped_axes"}
        if kind.has_class_names:
            used_keys.add("labels")
        if kind.has_boxes:
            used_keys |= {"boxes_in", "prefilter"}
    unused_keys = [f"model.{key}" for key in _DECODER_KEYS if key not in used_keys]
    yield " ".join(unused_keys), f"this pipeline returns {kind.name}"
    if spec.serving.device == "gpu" or is_plan(network.path):
        yield "model.threads", "the network runs on a GPU"
    else:
        yield "model.instances", "the network runs on the CPU, where --cores sets its instances"
    if not network.accelerator:
        yield "model.precision", "only --accelerator tensorrt chooses a precision"
    if not network.batching.is_dynamic:
        yield "model.max_images", "Triton cannot choose the size of this network's batch"
    if spec.decoder:
        yield from _unused_by_decoder(spec, network)


def _unused_by_decoder(spec: Spec, network: Network) -> Iterator[Unused]:
    kind, decoder = kind_of(spec), decoder_of(network)
    if kind.has_boxes:
        if layout_of(network).extra != "keypoints":
            yield "model.keypoints", "the model has no keypoints"
        if score_prefilter(network) is None:
            yield "model.prefilter", "there is no table of candidate boxes to prefilter"
    if kind.name == "classes" and not network.softmax:
        yield "model.multi_label", "the model's outputs are probabilities already"
    if kind.name == "segments" and not network.multi_label:
        class_count = decoder.class_count(decoder.roles(network.outputs) or {})
        # Two classes may be a single channel, whose threshold depends on model.softmax.
        if class_count != 2:
            yield "model.softmax", "each pixel gets its highest class either way"


def _unused_by_serving(spec: Spec) -> Iterator[Unused]:
    serving, network = spec.serving, spec.model
    on_gpu = serving.device == "gpu"
    has_guard = serving.guard or serving.base64
    if spec.engine != "dali":
        if not (on_gpu and has_guard):
            yield "serving.threads", "only DALI uses these threads"
        if not network:
            yield "serving.warmup", "the Python engine needs no warm-up"
        if not network and not has_guard:
            yield "serving.device", "the Python engine runs on the CPU"
    network_merges = on_gpu and network and network.batching.is_dynamic
    if not serving.dynamic_batching and not network_merges:
        yield "serving.queue_delay_microseconds", "no step merges requests"


def _unused_by_deployment(spec: Spec) -> Iterator[Unused]:
    cluster = spec.kubernetes
    if cluster is None:
        return
    if cluster.repository:
        yield "kubernetes.claim", "the repository is in a bucket"
    if cluster.models_in_image:
        yield "kubernetes.claim", "the models are in the image"
    if needs_gpu(spec) and not cluster.queue_milliseconds:
        reason = "a GPU deployment scales only if kubernetes.queue_milliseconds is set"
        yield "kubernetes.max_replicas", reason


def _unused_by_region(spec: Spec) -> Iterator[Unused]:
    if spec.region is None:
        return
    if spec.region.cut == "aligned":
        yield "region.margin", "the template places the face"
    else:
        yield "region.template", "only an aligned cut has a template"
