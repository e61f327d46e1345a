"""This module decides whether anything says how a model was trained, and refuses to guess it."""

from collections.abc import Sequence

from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.result_kinds.registry import DECODERS
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.loading import over_preset
from preproc_gen.resolve.presets import load_preset, preset_names
from preproc_gen.resolve.settings import Layer, Settings
from preproc_gen.spec.model import Spec

# Setting a key from either of these two lists shows that the user knows the preprocessing. The
# tensor's size, type and layout are left out: they say nothing about what training did to an image.
_GEOMETRY_KEYS = (
    "resize.mode",
    "resize.upscale",
    "resize.rounding",
    "resize.max_size",
    "resize.max_width",
    "resize.multiple",
    "crop",
    "pad",
)
_VALUE_KEYS = (
    "resize.filter",
    "tensor.color",
    "tensor.divide_by",
    "tensor.mean",
    "tensor.std",
    "input_dtype",
)

# Only one family of models has each of these outputs, and that family has its own preset.
_PRESET_BY_DECODER = {"yolox": "yolox", "yolox_decoded": "yolox", "yunet": "yunet"}
# The models with these outputs are trained on YOLO's letterbox, which is the default.
_LETTERBOX_DECODER_PREFIXES = ("yolov5", "yolov7", "yolov8", "yolov9", "end2end")
_MAX_SUGGESTED_PRESETS = 4


def describes_preprocessing(explicit: Sequence[Layer]) -> bool:
    """Return whether the user's own settings say anything about the preprocessing."""
    return Settings(explicit).sets_any_explicitly(*_GEOMETRY_KEYS, *_VALUE_KEYS)


def preset_of_family(spec: Spec) -> str | None:
    """Return the preset that the spec's decoder implies, if it implies one."""
    return _PRESET_BY_DECODER.get(spec.decoder or "")


def refuse_to_guess(spec: Spec, file: NetworkFile, explicit: Sequence[Layer]) -> None:
    """Refuse a model for which no preset, metadata or imported file gives the preprocessing.

    The user's own settings, or a decoder of the YOLO family, are enough to go on.
    """
    if spec.decoder and spec.decoder.startswith(_LETTERBOX_DECODER_PREFIXES):
        return
    if not describes_preprocessing(explicit):
        raise unknown_preprocessing(spec, file)
    sets_geometry = Settings(explicit).sets_any_explicitly(*_GEOMETRY_KEYS)
    is_classifier = spec.decoder == "classifier" and spec.input in ("encoded", "raw")
    if is_classifier and spec.takes_photos and not sets_geometry:
        raise InputError(
            f"{file.path.name} is a classifier, and your settings do not say how training resized "
            "its images. The default is YOLO's letterbox, which classifiers are rarely trained "
            "on. Add --preset imagenet for a centre crop, --stretch to ignore the aspect ratio, "
            "or --pad two-sided for the letterbox."
        )


def unknown_preprocessing(spec: Spec, file: NetworkFile) -> InputError:
    """Return the error for a model whose preprocessing is unknown, with the ways to give it."""
    lines = [
        f"{file.path.name} does not say how it was trained, and the wrong preprocessing loses "
        "accuracy without any error. Give its preprocessing in one of these ways:"
    ]
    if presets := _likely_presets(spec):
        lines.append("  --preset NAME   Its family. These presets are the most likely:")
        lines += [f"      {name}: {load_preset(name).summary}" for name in presets]
    else:
        lines.append("  --preset NAME   Its family. `preproc-gen presets` lists them.")
    lines += [
        "  --from SOURCE   Its processor's config, its hub name, or your own training transform.",
        "  Flags such as --stretch, --mean and --std, if you know the settings.",
        "If you do not know, `preproc-gen eval --search` finds the preprocessing that scores best "
        "on your labelled images.",
    ]
    return InputError("\n".join(lines))


def _likely_presets(spec: Spec) -> list[str]:
    """Return a few presets whose families have the model's outputs, those of its size first."""
    assert spec.model
    decoder = spec.decoder or ""
    if decoder.startswith("rtdetr"):
        fitting_decoders = {"rtdetr"}
    elif decoder:
        fitting_decoders = {decoder}
    else:
        outputs = spec.model.outputs
        fitting_decoders = {name for name in DECODERS if DECODERS[name].roles(outputs)}
    # A backbone is trained like the classifier that it was cut from.
    if fitting_decoders & {"classifier", "embedding"}:
        fitting_decoders |= {"classifier", "embedding"}
    same_size, other_size = [], []
    # `imagenet` is the commonest convention, so it comes first among equals.
    for name in sorted(preset_names(), key=lambda name: name != "imagenet"):
        preset = load_preset(name)
        preset_spec = over_preset([Layer("the preset", {"preset": name})]).spec
        if not fitting_decoders & set(preset.decoders) or preset_spec.axes != spec.axes:
            continue
        if preset_spec.canvas == spec.canvas:
            same_size.append(name)
        else:
            other_size.append(name)
    return [*same_size, *other_size][:_MAX_SUGGESTED_PRESETS]
