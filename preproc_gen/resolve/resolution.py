"""The whole order of precedence: preset, a model's files, then what the user typed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from preproc_gen.build.engines.registry import ENGINES
from preproc_gen.models.hub.files import PREFIX as HUB_PREFIX
from preproc_gen.models.network_file import (
    NetworkFile,
    for_container,
    is_plan,
    read_network,
    stored_network,
)
from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.protocol.errors import InputError, WarningNote
from preproc_gen.resolve import network_inputs as inputs
from preproc_gen.resolve.contradictions import settle
from preproc_gen.resolve.flags import preprocessing_of
from preproc_gen.resolve.hub_models import from_hub
from preproc_gen.resolve.importers import import_json
from preproc_gen.resolve.importers.record import Imported
from preproc_gen.resolve.importers.ultralytics import from_ultralytics
from preproc_gen.resolve.loading import last_value, over_preset
from preproc_gen.resolve.network_outputs import with_decoder, without_effect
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
    spec: Spec
    network: NetworkFile | None
    notes: list[str]
    imported: Imported | None


def resolve(explicit: Sequence[Layer], origin: Path | Imported | None = None) -> Resolved:
    imported = _imported(origin) if isinstance(origin, Path) else origin
    if not str(last_value(explicit, "model.path")).startswith(HUB_PREFIX):
        return _resolved(explicit, imported)
    layers, imported, notes = from_hub(explicit, imported)
    resolved = _resolved(layers, imported)
    return replace(resolved, notes=[*notes, *resolved.notes])


def _resolved(explicit: Sequence[Layer], origin: Imported | None) -> Resolved:
    model_path, preset = last_value(explicit, "model.path"), last_value(explicit, "preset")
    file = read_network(Path(str(model_path))) if model_path else None
    imported = origin
    if file and not imported and not preset and file.ultralytics:
        imported = from_ultralytics(file)
    notes = list(imported.notes) if imported else []
    if origin and imported and preset:
        notes.append(
            WarningNote(
                f"{imported.layer.origin} replaces the preprocessing of the preset {preset}."
            )
        )
    found = [Layer("the preset", {"preset": preset}, explicit=False)]
    found += [imported.layer] if imported else []
    if file is None:
        spec = settle(over_preset([*found, *explicit]))
    else:
        family: Sequence[str] = load_preset(str(preset)).decoders if preset else ()
        if imported and not family:
            family = imported.decoders
        spec, more = _with_network(file, found, explicit, family)
        # What the outputs turn out to be may say how the model was trained, if nothing else does.
        open_question = spec.decoder and not preset and not last_value(explicit, "model.decoder")
        implied = dict(decoder_of(spec.model).implies) if spec.model and open_question else {}
        if "preset" in implied and not imported:
            again = resolve([Layer(file.path.name, implied, explicit=False), *explicit])
            note = f"Its outputs are those of {implied['preset']}, so that preset was taken."
            return replace(again, notes=[note, *again.notes])
        if file.ultralytics and implied.get("resize.mode", spec.resize.mode) != spec.resize.mode:
            found.append(Layer(file.path.name, implied, explicit=False))
            spec, more = _with_network(file, found, explicit, family)
        notes += more
        file, more = for_container(file, spec.serving.triton)
        notes += more
        if imported and imported.proved:
            _check_kept(imported, spec, explicit, file.path.name)
        if (
            not preset
            and not imported
            and not Settings(explicit).sets_any_explicitly("resize.mode", "pad", "tensor")
        ):
            notes.append(
                f"{file.path.name} does not say how it was trained, so the default letterbox "
                "was assumed. A wrong one costs accuracy: name its family with --preset."
            )
    notes += _cautions(spec, explicit)
    _log.debug("Resolved %s", spec.model_dump_json())
    return Resolved(spec, file, notes, imported)


def _cautions(spec: Spec, explicit: Sequence[Layer]) -> list[str]:
    notes: list[str] = []
    if (
        spec.preset == "paddleocr"
        and spec.resize.mode == "fit_height"
        and not spec.resize.max_width
        and spec.decoder != "classifier"
    ):
        notes.append(
            WarningNote(
                f"a line over {spec.resize.width / spec.resize.height:.2g} times as wide as "
                "high is squeezed, and will be misread. With a model that takes any width, set "
                "resize.max_width."
            )
        )
    notes += unused_setting_warnings(spec, Settings(explicit))
    if not last_value(explicit, "engine") and (reason := ENGINES[Spec().engine].lacks(spec)):
        notes.append(f"{reason}. So this pipeline uses --engine {spec.engine}.")
    if not targets.is_known(spec.serving.triton):
        notes.append(
            WarningNote(
                f"Triton {spec.serving.triton} is newer than this release knows. The graph "
                f"is written for DALI {targets.dali_version(spec.serving.triton)}; check the "
                "running container with `preproc-gen verify --url`."
            )
        )
    return notes


def _check_kept(imported: Imported, spec: Spec, explicit: Sequence[Layer], model: str) -> None:
    """A network's facts must not quietly undo what a transform was proved to do."""
    given, ours = imported.layer, preprocessing_of(spec)
    meant = preprocessing_of(settle(over_preset([given, *explicit])))
    scaled = last_value(explicit, "tensor.divide_by") is not None
    for key, value in meant.items():
        rearranged = key == "tensor.layout" or (
            key == "tensor.dtype" and (scaled or "uint8" not in (value, ours[key]))
        )
        if ours.get(key) != value and not rearranged:
            advice = "Name the transform that makes this model's whole input"
            if key == "tensor.dtype" and value == "uint8":
                advice += ", or say what follows it, with --color and --set tensor.divide_by=255"
            raise InputError(
                f"{given.origin} has {key} = {show(value)}, and {model} needs "
                f"{show(ours.get(key))}. {advice}."
            )


def _imported(path: Path) -> Imported:
    if path.suffix.lower() == ".onnx" or is_plan(path):
        return from_ultralytics(read_network(path))
    return import_json(path)


def settled_for(
    file: NetworkFile, found: list[Layer], explicit: Sequence[Layer]
) -> tuple[Settings, Spec, list[str]]:
    """The preprocessing that fits the network's inputs, and notes. Its outputs are not read."""
    name = file.path.name
    with_explicit = over_preset([*found, *explicit])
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
        # A dynamic export has its training size only here.
        size = dict(zip((NETWORK_HEIGHT, NETWORK_WIDTH), file.metadata["imgsz"], strict=True))
        found = [*found, Layer(name, size, explicit=False)]
    image = inputs.find_image(ports["inputs"], name, with_explicit.spec.input == "signal")
    facts = inputs.facts(image, name, over_preset(found).spec, with_explicit)
    settings = over_preset([*found, facts, *explicit])
    spec = settle(settings)
    inputs.check_fit(settings, spec, ports["inputs"], name)
    network = declared.model_copy(update={**ports, "input_axes": spec.axes})
    chosen = [key for key in ("input", "channels", "tensor.color") if key in facts.values]
    notes = [
        f"By the shape of '{image.name}', {settings.describe(key)}."
        for key in chosen
        if not with_explicit.layer_of(key)
    ]
    return settings, spec.model_copy(update={"model": network}), notes


def _with_network(
    file: NetworkFile, found: list[Layer], explicit: Sequence[Layer], family: Sequence[str]
) -> tuple[Spec, list[str]]:
    name, (settings, spec, chosen) = file.path.name, settled_for(file, found, explicit)
    assert spec.model
    network, notes = with_decoder(spec, spec.model, file, family)
    notes += chosen
    if ignored := without_effect(network):
        raise InputError(
            f"{settings.describe(f'model.{ignored[0]}')} has no effect: {name} selects its own "
            "boxes, and no NMS follows it. Remove the setting, or export the model with it."
        )
    if is_plan(name):
        spec, more = fit_plan(settings, spec, file)
        notes += more
    batch_size = max(spec.serving.max_batch_size, network.batching.exact)
    spec = spec.model_copy(update={"model": network}).changed("model", path=name)
    return spec.changed("serving", max_batch_size=batch_size), notes


def resolve_again(stored: Spec, repository: Path) -> Resolved:
    """A manifest's spec under today's checks, with the repository's own copy of its model."""
    content = stored.model_dump(mode="json", exclude={"preset"})
    settings = Settings([Layer("the manifest", flatten(content, "the manifest"))])
    spec = settle(settings).model_copy(update={"preset": stored.preset})
    if spec.model is None:
        return Resolved(spec, None, [], None)
    file = for_container(read_network(stored_network(repository, spec)), spec.serving.triton)[0]
    inputs.check_fit(settings, spec, spec.model.inputs, spec.model.path)
    network, notes = with_decoder(spec, spec.model, file, ())
    notes = [note for note in notes if isinstance(note, WarningNote)]
    has_fixed_width = spec.preset == "paddleocr" and not spec.resize.max_width
    if has_fixed_width and spec.resize.width == 320 and spec.model.image_input.shape[-1] == -1:
        notes.append(
            WarningNote(
                f"'{spec.name}' squeezes long lines to 320 pixels, although its model takes "
                "any width. Run `generate` for it again."
            )
        )
    before, after = (each.model_dump() for each in (spec.model, network))
    notes += [
        f"Corrected model.{key} to {show(after[key])}."
        for key in after
        if after[key] != before.get(key)
    ]
    notes += [
        WarningNote(f"model.{key} has no effect on this model.") for key in without_effect(network)
    ]
    return Resolved(spec.model_copy(update={"model": network}), file, notes, None)
