"""Keys that were typed, and have no effect on this pipeline."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from preproc_gen.build.repository.container import needs_gpu
from preproc_gen.models.network_file import is_plan
from preproc_gen.models.result_kinds.boxes import layout_of
from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import decoded_outputs, kind_of
from preproc_gen.protocol.errors import WarningNote
from preproc_gen.resolve.settings import Settings
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network
from preproc_gen.spec.stages import Region

# Whether it applies, the keys that are idle if so, and why.
Rule = tuple[object, str, str]

_FOR_DECODERS = (
    "labels score_threshold iou_threshold class_agnostic max_detections top_k softmax multi_label "
    "channels_last keypoints boxes_in prefilter keep_outputs"
)
_SETTLED_ELSEWHERE = {
    "serving.guard": "DALI always has a guard in front of it for files, and when fused",
    "serving.max_batch_size": "the model's own batch is larger",
    "model.input_axes": "the model's input shows otherwise",
    "model.max_images": "the model answers for fewer",
    **dict.fromkeys(
        ["model.softmax", "model.multi_label", "model.batch_axis"],
        "the model's outputs show otherwise",
    ),
}


def _of_input(spec: Spec) -> Iterator[Rule]:
    limits = upload_limits(spec)
    is_array = spec.input != "encoded"
    yield is_array, "limits.megabytes limits.batch_megapixels", "it limits files, not arrays"
    yield not spec.takes_photos and is_array, "decode.exif_orientation", "an array has no EXIF data"
    yield not spec.takes_photos and is_array, "decode.alpha decode.bits", "an array is not decoded"
    yield "size" not in spec.per_request, "limits.request_size", "no request chooses its size"
    unforeseen = -1 in spec.extent and (spec.axes != 2 or spec.tensor_channels > 3)
    may_grow = limits.covered_side or limits.spread_side or unforeseen
    yield not may_grow, "limits.output_megapixels", "no input can be enlarged without bound"
    yield spec.input != "clip" or not spec.clip.frames, "clip.sampling", "no frames are chosen"
    yield spec.input == "signal", "resize.height", "a signal has only a width"


def _of_geometry(spec: Spec) -> Iterator[Rule]:
    mode, pad = spec.resize.mode, spec.pad
    sizes = "resize.height resize.width resize.depth resize.filter resize.rounding resize.upscale"
    yield mode == "none", f"{sizes} decode.reduced", "nothing is resized"
    yield mode == "stretch", "resize.rounding resize.upscale", "a stretch gives exactly the target"
    yield mode == "at_least", "resize.rounding", "at_least has its own rounding"
    is_padded_only = spec.input == "signal" and mode == "not_larger"
    yield (
        is_padded_only,
        "resize.filter resize.rounding resize.upscale",
        "the signal is only padded",
    )
    placing = "pad.axes pad.odd_pixel pad.stride"
    yield not spec.pads, placing, "nothing is padded"
    yield not spec.pads and pad.sides != "none", "pad.sides", "nothing is padded"
    has_border = spec.pads or spec.clip.frames
    colouring = "pad.fill pad.border pad.depth_border pad.after_normalize"
    yield not has_border, colouring, "nothing is padded"
    yield pad.margins, "pad.sides pad.odd_pixel", "margins fix the padding on each side"
    yield pad.sides == "one-sided", "pad.odd_pixel", "all of the padding is on one side"
    yield not spec.fills, "pad.after_normalize", "no border is a constant"
    usual_fill = spec.changed("pad", fill=None, after_normalize=False).fill
    is_zero = not any([*spec.fill, *usual_fill, *spec.mean]) and "fill" not in spec.per_request
    yield is_zero, "pad.after_normalize", "a fill of 0 is 0 either way"
    yield mode == "fit_height" and pad.axes == "width", "pad.axes", "only the width is ever padded"
    yield spec.input == "signal", "pad.axes", "a signal has only a width"


def _of_network(spec: Spec, network: Network) -> Iterator[Rule]:
    kind = kind_of(spec)
    read = set(kind.keys) if spec.decoder else set()
    if spec.decoder:
        read |= {"keep_outputs", *(["labels"] if kind.names_classes else [])}
        read |= {"boxes_in", "prefilter"} if kind.locates else set()
    unread = " ".join(f"model.{key}" for key in _FOR_DECODERS.split() if key not in read)
    yield True, unread, f"this pipeline returns {kind.name}"
    on_gpu = spec.serving.device == "gpu" or is_plan(network.path)
    yield on_gpu, "model.threads", "the network runs on a GPU"
    merges = network.batching.merges
    yield not merges, "model.max_images", "the network's batch is not Triton's to choose"
    if not spec.decoder:
        return
    decoder: Any = decoder_of(network)
    if kind.locates:
        yield layout_of(network).extra != "keypoints", "model.keypoints", "the model gives none"
        table = getattr(decoder, "table", None)
        has_cut = table and table.nms and "network_predictions" in decoded_outputs(network)
        yield not has_cut or network.keep_outputs, "model.prefilter", "no candidates are cut"
    is_scored = kind.name == "classes" and not network.softmax
    yield is_scored, "model.multi_label", "the model's outputs are scores already"
    is_argmax = kind.name == "segments" and not network.multi_label
    has_rivals = is_argmax and decoder.class_count(decoder.roles(network.outputs)) != 2
    yield has_rivals, "model.softmax", "each pixel gets its highest class either way"


def _of_serving(spec: Spec) -> Iterator[Rule]:
    serving, network = spec.serving, spec.model
    in_python = spec.engine != "dali"
    has_guards = serving.device == "gpu" and (serving.guard or serving.base64)
    yield in_python and not has_guards, "serving.threads", "they are DALI's"
    yield in_python and not network, "serving.warmup", "the Python engine needs no warming up"
    is_moved = network or serving.guard or serving.base64
    yield in_python and not is_moved, "serving.device", "the Python engine runs on the CPU"
    merges = serving.dynamic_batching or (
        serving.device == "gpu" and network and network.batching.merges
    )
    yield not merges, "serving.queue_delay_microseconds", "no step merges requests"
    if cluster := spec.kubernetes:
        yield cluster.repository, "kubernetes.claim", "the repository is in a bucket"
        yield cluster.models_in_image, "kubernetes.claim", "the models are in the image"
        yield (
            needs_gpu(spec) and not cluster.queue_milliseconds,
            "kubernetes.max_replicas",
            "a GPU deployment scales only if kubernetes.queue_milliseconds is set",
        )


def _of_region(region: Region) -> Iterator[Rule]:
    yield region.cut == "aligned", "region.margin", "the template places the face"
    yield region.cut != "aligned", "region.template", "only cut: aligned has one"


def _field(spec: Spec, key: str) -> tuple[Any, FieldInfo]:
    """Its value in the end, and its declaration."""
    *parents, last = key.split(".")
    section: BaseModel = reduce(getattr, parents, spec)
    return getattr(section, last), type(section).model_fields[last]


def _overruled(spec: Spec, key: str, explicit: object) -> str | None:
    if key not in _SETTLED_ELSEWHERE or explicit is None:
        return None
    value, declared = _field(spec, key)
    is_kept = TypeAdapter(declared.rebuild_annotation()).validate_python(explicit) == value
    return None if is_kept else _SETTLED_ELSEWHERE[key]


def unused_setting_warnings(spec: Spec, explicit: Settings) -> list[str]:
    """A default that a file spells out is passed over, as `presets NAME` prints them all."""
    rules = [*_of_input(spec), *_of_geometry(spec), *_of_serving(spec)]
    rules += _of_network(spec, spec.model) if spec.model else []
    rules += _of_region(spec.region) if spec.region else []
    reasons = {
        key: why for applies, keys, why in reversed(rules) if applies for key in keys.split()
    }
    warnings: dict[tuple[str, str], list[str]] = {}
    for key, layer in explicit.explicit_keys().items():
        reason = _overruled(spec, key, layer.values.get(key))
        if not reason and key in reasons and layer.values.get(key, True) is not None:
            value, declared = _field(spec, key)
            # An idle fill has been dropped from the spec by now.
            is_chosen = value != declared.default or key == "pad.fill"
            reason = reasons[key] if is_chosen or layer.origin.startswith("--") else None
        if reason:
            warnings.setdefault((layer.origin, reason), []).append(key)
    return [
        WarningNote(
            f"{' and '.join(keys)} (from {origin}) {'have' if keys[1:] else 'has'} no "
            f"effect: {reason}."
        )
        for (origin, reason), keys in warnings.items()
    ]
