"""This module resolves the settings for one network.

From the lowest priority to the highest, they come from: the defaults, a preset, imported settings
such as a processor's config, the network's own input, and the user's spec file and flags.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from preproc_gen.build.engines.registry import ENGINES
from preproc_gen.models.hub.files import is_checkpoint
from preproc_gen.models.network_file import (
    NetworkFile,
    for_container,
    is_plan,
    read_network,
    stored_network,
)
from preproc_gen.protocol.errors import InputError, Reasoning, WarningNote
from preproc_gen.resolve import network_inputs as inputs
from preproc_gen.resolve.contradictions import complete_spec
from preproc_gen.resolve.flags import preprocessing_of
from preproc_gen.resolve.hub_models import from_checkpoint
from preproc_gen.resolve.importers import import_json
from preproc_gen.resolve.importers.record import Imported, RecoverProcessor
from preproc_gen.resolve.importers.ultralytics import from_ultralytics
from preproc_gen.resolve.loading import last_value, over_preset
from preproc_gen.resolve.model_family import (
    describes_preprocessing,
    preset_of_family,
    refuse_to_guess,
    unknown_preprocessing,
)
from preproc_gen.resolve.network_outputs import ignored_model_keys, with_decoder
from preproc_gen.resolve.plans import fit_plan
from preproc_gen.resolve.presets import load_preset
from preproc_gen.resolve.settings import (
    NETWORK_HEIGHT,
    NETWORK_WIDTH,
    Layer,
    Settings,
    flatten,
    show,
)
from preproc_gen.resolve.unused_settings import unused_setting_warnings
from preproc_gen.spec import targets
from preproc_gen.spec.model import Spec

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resolved:
    """Holds a complete spec, its network's file, notes for the user, and what was imported."""

    spec: Spec
    network: NetworkFile | None
    notes: list[str]
    imported: Imported | None


def resolve(
    explicit: Sequence[Layer],
    origin: Path | Imported | None = None,
    recover: RecoverProcessor | None = None,
    *,
    allow_guess: bool = False,
) -> Resolved:
    """Merge the settings for one network into a complete spec.

    Args:
        explicit: The user's settings, lowest priority first.
        origin: What `--from` named: a file to import, or settings that were imported already.
        recover: Finds the settings of an unknown image processor by running it.
        allow_guess: Use the default letterbox for a model whose preprocessing is unknown. This is
            for commands that measure a model, and never for one that writes a repository.
    """
    imported = _import_file(origin) if isinstance(origin, Path) else origin
    notes: list[str] = []
    if is_checkpoint(last_value(explicit, "model.path")):
        explicit, imported, notes = from_checkpoint(explicit, imported, recover)
    preset = last_value(explicit, "preset")
    if imported and preset:
        notes.append(
            WarningNote(
                f"The preprocessing from {imported.layer.origin} replaces that of the preset "
                f"{preset}."
            )
        )
    if model_path := last_value(explicit, "model.path"):
        file = read_network(Path(str(model_path)))
        resolved = _resolve_with_model(file, explicit, imported, allow_guess)
    else:
        spec = complete_spec(over_preset([*_base_layers(preset, imported), *explicit]))
        resolved = Resolved(spec, None, list(imported.notes) if imported else [], imported)
    _log.debug("Resolved %s", resolved.spec.model_dump_json())
    notes += [*resolved.notes, *_notes_on(resolved.spec, explicit)]
    return replace(resolved, notes=notes)


def _base_layers(preset: str | None, imported: Imported | None) -> list[Layer]:
    """Return the layers that the model's input and the user's settings override."""
    layers = [Layer("the preset", {"preset": preset}, explicit=False)]
    if imported:
        layers.append(imported.layer)
    return layers


def _resolve_with_model(
    file: NetworkFile, explicit: Sequence[Layer], imported: Imported | None, allow_guess: bool
) -> Resolved:
    """Fit the preprocessing to the model's input, and choose the decoder of its outputs."""
    preset = last_value(explicit, "preset")
    if file.ultralytics and not imported and not preset:
        imported = from_ultralytics(file)
    if imported and imported.model_settings:
        implied = Layer(imported.layer.origin, imported.model_settings, explicit=False)
        explicit = [implied, *explicit]
    base = _base_layers(preset, imported)
    family: Sequence[str] = load_preset(str(preset)).decoders if preset else ()
    if imported and not family:
        family = imported.decoders

    if preset or imported:
        spec, notes = _with_network(file, base, explicit, family)
    else:
        spec, notes = _with_network_of_unknown_family(file, base, explicit, allow_guess)
        if family_preset := preset_of_family(spec):
            layer = Layer(file.path.name, {"preset": family_preset}, explicit=False)
            resolved = _resolve_with_model(file, [layer, *explicit], None, allow_guess)
            note = Reasoning(
                f"The model has the outputs of {family_preset}, so it gets that preset."
            )
            return replace(resolved, notes=[note, *resolved.notes])
        if not allow_guess:
            refuse_to_guess(spec, file, explicit)

    # Ultralytics' metadata does not say that its RT-DETR is trained on stretched images.
    is_rtdetr = file.ultralytics and (spec.decoder or "").startswith("rtdetr")
    if is_rtdetr and not preset and spec.resize.mode != "stretch":
        base.append(Layer(file.path.name, {"resize.mode": "stretch"}, explicit=False))
        spec, notes = _with_network(file, base, explicit, family)

    file, container_notes = for_container(file, spec.serving.triton)
    if imported and imported.was_measured:
        _check_transform_is_kept(imported, spec, explicit, file.path.name)
    imported_notes = imported.notes if imported else []
    return Resolved(spec, file, [*imported_notes, *notes, *container_notes], imported)


def _with_network_of_unknown_family(
    file: NetworkFile, base: list[Layer], explicit: Sequence[Layer], allow_guess: bool
) -> tuple[Spec, list[str]]:
    """Return the spec and notes for a model that has no preset and no imported settings.

    If its outputs cannot be recognised either, the error asks for the preprocessing first, because
    a preset often settles both.
    """
    _, spec_without_decoder, _ = fit_to_inputs(file, base, explicit)
    try:
        return _with_network(file, base, explicit, ())
    except InputError as error:
        names_decoder = last_value(explicit, "model.decoder")
        if allow_guess or names_decoder or describes_preprocessing(explicit):
            raise
        advice = unknown_preprocessing(spec_without_decoder, file)
        raise InputError(f"{advice}\nIts outputs need attention too. {error}") from error


def _notes_on(spec: Spec, explicit: Sequence[Layer]) -> list[str]:
    """Return the notes and warnings that follow from a complete spec."""
    notes: list[str] = []
    has_fixed_width = spec.resize.mode == "fit_height" and not spec.resize.max_width
    # As a later stage, a recogniser divides a long line into parts instead of squeezing it.
    reads_single_lines = spec.preset == "paddleocr" and not spec.region
    if reads_single_lines and has_fixed_width and spec.decoder != "classifier":
        notes.append(
            WarningNote(
                f"A line over {spec.resize.width / spec.resize.height:.2g} times as wide as high "
                "is squeezed to fit, as in PaddleOCR, and a very long one is reported as "
                "truncated. Export the model with a dynamic width, or put a detector before it."
            )
        )
    notes += unused_setting_warnings(spec, Settings(explicit))
    default_engine = ENGINES[Spec().engine]
    if not last_value(explicit, "engine") and (reason := default_engine.unsupported_reason(spec)):
        notes.append(f"{reason}. So this pipeline uses --engine {spec.engine}.")
    if not targets.is_known(spec.serving.triton):
        notes.append(
            WarningNote(
                f"Triton {spec.serving.triton} is newer than this release knows. The graph is "
                f"written for DALI {targets.dali_version(spec.serving.triton)}. Check the running "
                "container with `preproc-gen verify --url`."
            )
        )
    return notes


def _check_transform_is_kept(
    imported: Imported, spec: Spec, explicit: Sequence[Layer], model_name: str
) -> None:
    """Refuse a model whose input needs preprocessing that differs from the user's transform."""
    final_values = preprocessing_of(spec)
    measured_values = preprocessing_of(complete_spec(over_preset([imported.layer, *explicit])))
    sets_scale = last_value(explicit, "tensor.divide_by") is not None
    for key, measured in measured_values.items():
        final = final_values.get(key)
        # Another layout, or another float type, holds the same values.
        if final == measured or key == "tensor.layout":
            continue
        if key == "tensor.dtype" and "uint8" not in (measured, final):
            continue
        # With tensor.divide_by, the user has said how uint8 pixels become floats.
        if key == "tensor.dtype" and sets_scale:
            continue
        advice = "Name a transform that includes every step up to the model"
        if key == "tensor.dtype" and measured == "uint8":
            advice += ", or say what follows it, with --color and --set tensor.divide_by=255"
        raise InputError(
            f"{imported.layer.origin} has {key} = {show(measured)}, but {model_name} needs "
            f"{show(final)}. {advice}."
        )


def _import_file(path: Path) -> Imported:
    """Read the preprocessing from an Ultralytics export or a processor's config."""
    if path.suffix.lower() == ".onnx" or is_plan(path):
        return from_ultralytics(read_network(path))
    return import_json(path)


def fit_to_inputs(
    file: NetworkFile, base: list[Layer], explicit: Sequence[Layer]
) -> tuple[Settings, Spec, list[str]]:
    """Fit the preprocessing to the network's inputs, without reading its outputs.

    Returns the merged settings, the spec, and notes.
    """
    name = file.path.name
    with_explicit = over_preset([*base, *explicit])
    declared = with_explicit.spec.model
    assert declared
    ports = {"inputs": file.inputs or declared.inputs, "outputs": file.outputs or declared.outputs}
    if not all(ports.values()):
        raise InputError(
            f"{name} is a TensorRT plan, whose tensors cannot be read without a GPU. List them in "
            "a spec, as model.inputs and model.outputs: "
            "[{name: images, dtype: float32, shape: [1, 3, 640, 640]}]."
        )
    for key, actual in ports.items():
        if getattr(declared, key) not in ((), actual):
            raise InputError(f"model.{key} differs from what {name} declares. Remove it.")
    if file.ultralytics:
        # The input of a dynamic export has no size, so only the metadata has the training size.
        size = dict(zip((NETWORK_HEIGHT, NETWORK_WIDTH), file.metadata["imgsz"], strict=True))
        base = [*base, Layer(name, size, explicit=False)]

    image = inputs.find_image_input(ports["inputs"], name, with_explicit.spec.input == "signal")
    input_layer = inputs.input_layer(image, name, over_preset(base).spec, with_explicit)
    settings = over_preset([*base, input_layer, *explicit])
    spec = complete_spec(settings)
    inputs.check_fit(settings, spec, ports["inputs"], name)
    network = declared.model_copy(update={**ports, "input_axes": spec.axes})
    notes = [
        f"The shape of the input '{image.name}' sets {settings.describe(key)}."
        for key in ("input", "channels", "tensor.color")
        if key in input_layer.values and not with_explicit.layer_of(key)
    ]
    return settings, spec.model_copy(update={"model": network}), notes


def _with_network(
    file: NetworkFile, base: list[Layer], explicit: Sequence[Layer], family: Sequence[str]
) -> tuple[Spec, list[str]]:
    """Return the spec with its network's decoder and batch size settled, and notes."""
    name = file.path.name
    settings, spec, input_notes = fit_to_inputs(file, base, explicit)
    assert spec.model
    network, decoder_notes = with_decoder(spec, spec.model, file, family)
    if ignored := ignored_model_keys(network):
        raise InputError(
            f"{settings.describe(f'model.{ignored[0]}')} has no effect: {name} selects its own "
            "boxes, and no NMS follows it. Remove the setting, or export the model with it."
        )
    plan_notes: list[str] = []
    if is_plan(name):
        spec, plan_notes = fit_plan(settings, spec, file)
    batch_size = max(spec.serving.max_batch_size, network.batching.static_size)
    # Only the file's name is stored, so that no path of this machine goes into the repository.
    spec = spec.model_copy(update={"model": network}).changed("model", path=name)
    spec = spec.changed("serving", max_batch_size=batch_size)
    return spec, [*decoder_notes, *input_notes, *plan_notes]


def resolve_again(stored: Spec, repository: Path) -> Resolved:
    """Check a stored spec as this release would, with the repository's copy of its model."""
    content = stored.model_dump(mode="json", exclude={"preset"})
    settings = Settings([Layer("the manifest", flatten(content, "the manifest"))])
    spec = complete_spec(settings).model_copy(update={"preset": stored.preset})
    if spec.model is None:
        return Resolved(spec, None, [], None)
    file = read_network(stored_network(repository, spec))
    file, _ = for_container(file, spec.serving.triton)
    inputs.check_fit(settings, spec, spec.model.inputs, spec.model.path)
    network, notes = with_decoder(spec, spec.model, file, ())
    notes = [note for note in notes if isinstance(note, WarningNote)]
    has_fixed_width = spec.preset == "paddleocr" and not spec.resize.max_width
    takes_any_width = spec.model.image_input.shape[-1] == -1
    if has_fixed_width and spec.resize.width == 320 and takes_any_width:
        notes.append(
            WarningNote(
                f"'{spec.name}' squeezes long lines to 320 pixels, although its model takes "
                "any width. Run `generate` for it again."
            )
        )
    before, after = spec.model.model_dump(), network.model_dump()
    notes += [
        f"Corrected model.{key} to {show(after[key])}."
        for key in after
        if after[key] != before.get(key)
    ]
    notes += [
        WarningNote(f"model.{key} has no effect on this model.")
        for key in ignored_model_keys(network)
    ]
    return Resolved(spec.model_copy(update={"model": network}), file, notes, None)
