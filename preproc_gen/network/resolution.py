"""The whole order of precedence: preset, a model's files, then what the user typed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from preproc_gen.errors import InputError
from preproc_gen.network import inputs
from preproc_gen.network.decoder import with_decoder
from preproc_gen.network.reading import NetworkFile, is_plan, read_network
from preproc_gen.spec import targets
from preproc_gen.spec.importers import import_json
from preproc_gen.spec.importers.record import Imported
from preproc_gen.spec.importers.ultralytics import from_ultralytics, is_ultralytics
from preproc_gen.spec.layers import NETWORK_HEIGHT, NETWORK_WIDTH, Layer
from preproc_gen.spec.loading import last_value, stack_up
from preproc_gen.spec.model import Spec
from preproc_gen.spec.presets import load_preset
from preproc_gen.spec.rules import settle


@dataclass(frozen=True)
class Resolved:
    spec: Spec
    network: NetworkFile | None
    notes: list[str]
    imported: Imported | None


def resolve(typed: Sequence[Layer], from_file: Path | None = None) -> Resolved:
    model_path, preset = last_value(typed, "model.path"), last_value(typed, "preset")
    file = read_network(Path(str(model_path))) if model_path else None
    imported = _imported(from_file) if from_file else None
    if file and not imported and not preset and is_ultralytics(file.metadata):
        imported = from_ultralytics(file.metadata, file.path)
    notes = list(imported.notes) if imported else []
    found = [Layer("the preset", {"preset": preset}, typed=False)]
    found += [imported.layer] if imported else []
    if file is None:
        spec = settle(stack_up([*found, *typed]))
    else:
        family = load_preset(str(preset)).decoders if preset else ()
        spec, more = _with_network(
            file, found, typed, family or (imported and imported.decoders) or ()
        )
        notes += more
        if not preset and not imported:
            notes.append(
                f"{file.path.name} does not say how it was trained, so the default letterbox "
                "was assumed. A wrong one costs accuracy: name its family with --preset."
            )
    if not targets.is_known(spec.serving.triton):
        notes.append(
            f"Warning: Triton {spec.serving.triton} is newer than this release knows. The graph "
            f"is written for DALI {targets.dali_version(spec.serving.triton)}; check the running "
            "container with `preproc-gen verify --url`."
        )
    return Resolved(spec, file, notes, imported)


def _imported(path: Path) -> Imported:
    if path.suffix.lower() == ".onnx" or is_plan(path):
        return from_ultralytics(read_network(path).metadata, path)
    return import_json(path)


def _with_network(
    file: NetworkFile, found: list[Layer], typed: Sequence[Layer], family: Sequence[str]
) -> tuple[Spec, list[str]]:
    name = file.path.name
    declared = stack_up([*found, *typed]).spec().model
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
    if is_ultralytics(file.metadata):
        # A dynamic export has its training size only here.
        size = dict(zip((NETWORK_HEIGHT, NETWORK_WIDTH), file.metadata["imgsz"], strict=True))
        found = [*found, Layer(name, size, typed=False)]
    image = inputs.find_image(ports["inputs"], name)
    stack = stack_up([*found, inputs.facts(image, name, stack_up(found).spec()), *typed])
    spec = settle(stack)
    inputs.check_fit(stack, spec, ports["inputs"], name)
    network, notes = with_decoder(spec, declared.model_copy(update=ports), file, family)
    batch_size = max(spec.serving.max_batch_size, image.shape[0])
    spec = spec.model_copy(update={"model": network}).changed("model", path=name)
    return spec.changed("serving", max_batch_size=batch_size), notes
