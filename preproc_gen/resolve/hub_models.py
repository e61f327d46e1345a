"""A hub model as the settings that a local file would have."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from preproc_gen.models.hub.files import PREFIX, HubModel
from preproc_gen.models.hub.tasks import Task, task_of
from preproc_gen.models.labels import names_in_order, read_labels
from preproc_gen.models.network_file import external_locations
from preproc_gen.protocol.errors import InputError, SetupError
from preproc_gen.resolve.contradictions import settle
from preproc_gen.resolve.importers import import_json
from preproc_gen.resolve.importers.record import Imported, RecoverProcessor
from preproc_gen.resolve.loading import last_value, over_preset
from preproc_gen.resolve.settings import Layer
from preproc_gen.spec.files import read_json

_ONNX_FILES = ("onnx/model.onnx", "model.onnx")


def from_checkpoint(
    explicit: Sequence[Layer], origin: Imported | None, recover: RecoverProcessor | None = None
) -> tuple[list[Layer], Imported | None, list[str]]:
    """The layers with a local file for the model, its preprocessing, and notes."""
    asked = HubModel.named(last_value(explicit, "model.path"))
    if not (config_file := asked.file("config.json")):
        raise asked.missing("config.json")
    # The cache names the folder by the commit, so that every other file is of the same one.
    model, config = replace(asked, revision=config_file.parent.name), read_json(config_file)
    task, source = task_of(config, model.name), f"{PREFIX}{model.name}@{model.revision}"
    if not origin and not last_value(explicit, "preset"):
        origin = hub_preprocessing(model)
    if path := _published(model):
        note = f"Took the ONNX file of {source}."
    else:
        layers = [*([origin.layer] if origin else []), *explicit]
        path = _exported(model, task, settle(over_preset(layers)).canvas)
        note = f"Exported {source} to ONNX, and found its outputs equal to the original's."
    facts: dict[str, object] = {"model.decoder": task.decoder}
    if task.decoder not in ("embedding", "depth"):
        facts["model.labels"] = _labels(config, model.name)
    if config.get("problem_type") == "multi_label_classification":
        facts["model.multi_label"] = True
    own = Layer(model.name, {"model.path": str(path), "model.source": source}, explicit=False)
    return [Layer(model.name, facts, explicit=False), *explicit, own], origin, [note]


from_hub = from_checkpoint


def hub_preprocessing(model: HubModel) -> Imported:
    """Only JSON is fetched."""
    own, general = model.file("preprocessor_config.json"), model.file("config.json")
    if not (path := own or general):
        raise model.missing("config")
    folder = str(path.parent)
    try:
        imported = import_json(path)
    except InputError as error:
        raise InputError(str(error).replace(folder, model.name)) from error
    notes = [type(note)(note.replace(folder, model.name)) for note in imported.notes]
    return replace(imported, layer=replace(imported.layer, origin=model.name), notes=notes)


def _labels(config: Mapping[str, Any], name: str) -> list[str] | None:
    if names := config.get("label_names") or config.get("id2label"):
        labels = names_in_order(names, f"The config.json of {name}")
        return None if labels[0] == "LABEL_0" else labels
    # timm names no classes where they are ImageNet's.
    is_imagenet = config.get("num_classes") == 1000 and "in1k" in name
    return read_labels("imagenet", Path()) if is_imagenet else None


def _kept_in(model: HubModel) -> Path:
    from huggingface_hub import cached_assets_path

    return Path(cached_assets_path("preproc-gen", model.name, str(model.revision)))


def _published(model: HubModel) -> Path | None:
    for name in _ONNX_FILES:
        if not (path := model.file(name)):
            continue
        own = f"{model.name.rpartition('/')[2]}.onnx"
        others = {
            each: model.file(str(Path(name).with_name(Path(each).name)))
            for each in external_locations(path)
        }
        # The cache holds links, and ONNX Runtime follows none to external weights.
        for location, found in {own: path, **others}.items():
            target = _kept_in(model) / Path(location).name
            if found and not target.exists():
                partial = target.with_name(f"{target.name}.{os.getpid()}")
                shutil.copyfile(found, partial)
                partial.replace(target)
        return _kept_in(model) / own
    return None


def _exported(model: HubModel, task: Task, canvas: tuple[int, int]) -> Path:
    size = "x".join("any" if side == -1 else str(side) for side in canvas)
    path = _kept_in(model) / f"{model.name.rpartition('/')[2]}-{size}.onnx"
    if path.exists():
        return path
    try:
        from preproc_gen.models.hub.exporting import export

        export(model, task, canvas, path)
    except ImportError as error:
        raise SetupError(
            f"{model.name} has no ONNX file, and exporting it needs {error.name or error}. Install "
            "preproc-gen with its `export` extra: pip install '.[export]' in its folder."
        ) from error
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot export {model.name}: {str(error).strip()[:400]} Export it to ONNX yourself, "
            f"and give that file with --from {model.name}."
        ) from error
    return path
