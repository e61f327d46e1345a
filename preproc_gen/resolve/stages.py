"""A whole pipeline: its first spec, and then each later stage in the same way."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from preproc_gen.models.hub.files import PREFIX as HUB_PREFIX
from preproc_gen.models.network_file import read_network
from preproc_gen.models.result_kinds.registry import kind_of
from preproc_gen.protocol.errors import InputError, WarningNote
from preproc_gen.resolve.importers.record import Imported
from preproc_gen.resolve.loading import last_value
from preproc_gen.resolve.presets import load_preset
from preproc_gen.resolve.regions import with_resolved_region
from preproc_gen.resolve.resolution import Resolved, resolve, resolve_again
from preproc_gen.resolve.settings import Layer, flatten
from preproc_gen.spec.model import Spec

# The first spec settles these for the whole pipeline.
_SHARED = ("serving", "kubernetes", "input", "decode.exif_orientation", "limits", "version")


def resolve_pipeline(explicit: Sequence[Layer], origin: Path | Imported | None = None) -> Resolved:
    later: list[Layer] = [stage for layer in explicit for stage in layer.values.get("then") or ()]
    own = [replace(layer, values=_without(layer, "then")) for layer in explicit]
    tiling = [
        value for layer in own for key, value in layer.values.items() if key.startswith("tiles")
    ]
    if not later and (not tiling or tiling[-1] is None):
        single = resolve(own, origin)
        if not single.spec.region:
            return single
        note = WarningNote(
            "region has no effect: it is for a later stage. Give this spec to --then."
        )
        spec = single.spec.model_copy(update={"region": None})
        return replace(single, spec=spec, notes=[*single.notes, note])
    preset, labels = last_value(own, "preset"), last_value(own, "model.labels")
    if later and labels and preset and load_preset(str(preset)).then:
        # A text detector has no classes to name, so these are the recogniser's dictionary.
        own = [replace(layer, values=_without(layer, "model.labels")) for layer in own]
        later[-1] = replace(later[-1], values={**later[-1].values, "model.labels": labels})
    whole = resolve(own, origin)
    _check_first(whole.spec)
    for layer in later:
        whole = _with_stage(whole, _resolved_stage(whole.spec, layer))
    return _checked(whole)


def resolve_pipeline_again(stored: Spec, repository: Path) -> Resolved:
    """A manifest's spec under today's checks."""
    whole = resolve_again(stored.model_copy(update={"then": ()}), repository)
    for own, stage in zip(stored.then, stored.stages[1:], strict=True):
        again = resolve_again(_served_like(stored, stage), repository)
        whole = _with_stage(
            whole, replace(again, spec=again.spec.model_copy(update={"name": own.name}))
        )
    return whole


def _without(layer: Layer, *sections: str) -> dict[str, object]:
    return {
        key: value
        for key, value in layer.values.items()
        if not any(key == each or key.startswith(f"{each}.") for each in sections)
    }


def _served_like(first: Spec, stage: Spec) -> Spec:
    assert stage.model
    batch_size = max(first.serving.max_batch_size, stage.model.batching.exact)
    serving = first.serving.model_copy(update={"max_batch_size": batch_size, "base64": False})
    return stage.model_copy(update={"serving": serving})


def _resolved_stage(first: Spec, layer: Layer) -> Resolved:
    own = replace(layer, values=_without(layer, *_SHARED))
    if not (path := last_value([own], "model.path")):
        raise InputError(f"{layer.origin} names no model. A later stage needs model.path.")
    if own.values.keys() & {"then", "tiles.size"}:
        raise InputError(
            f"{layer.origin} has tiles or stages of its own. List every stage in the first spec, "
            "and name the one that it goes on from in region.after."
        )
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", Path(str(path)).stem).strip("_-") or "stage"
    given: dict[str, object] = {"name": name, "input": "raw", "engine": first.engine, "region": {}}
    given |= {"serving.device": first.serving.device, "serving.triton": first.serving.triton}
    given |= {"limits.megapixels": first.limits.megapixels}
    is_bare = own.values.keys() <= {"model.path", "model.labels"} and not str(path).startswith(
        HUB_PREFIX
    )
    from_preset = _from_preset(first, Path(str(path))) if is_bare else []
    resolved = resolve([Layer("the first spec", given, explicit=False), *from_preset, own])
    notes = [type(note)(f"{resolved.spec.name}: {note}") for note in resolved.notes]
    if idle := sorted(layer.values.keys() - own.values.keys()):
        reason = "the first spec settles that for every stage"
        notes.append(
            WarningNote(f"{', '.join(idle)} (from {layer.origin}) has no effect: {reason}.")
        )
    return replace(resolved, spec=_served_like(first, resolved.spec), notes=notes)


def _from_preset(first: Spec, path: Path) -> list[Layer]:
    """For a stage that is given as a bare model."""
    file = read_network(path)
    rank = len(file.outputs[0].shape) if file.outputs else 0
    for template in load_preset(first.preset).then if first.preset else ():
        if template["output_rank"] == rank:
            values = flatten(template["spec"], f"preset {first.preset}")
            if values.get("region.after") not in (None, *(each.name for each in first.then)):
                del values["region.after"], values["region.upside_down"]
            return [Layer(f"preset {first.preset}", values)]
    if file.ultralytics:
        return []
    raise InputError(
        f"{path.name} does not say how it was trained, and the preset has no later stage that fits "
        f"it. Give --then a spec file, such as: {{preset: imagenet, model: {{path: {path.name}}}}}"
    )


def _with_stage(whole: Resolved, stage: Resolved) -> Resolved:
    spec = whole.spec
    assert whole.network and stage.network
    if stage.spec.name in ("lines", *(each.name for each in spec.then)):
        raise InputError(f"The name '{stage.spec.name}' is taken. Give that stage another `name`.")
    return replace(
        whole,
        spec=spec.model_copy(update={"then": (*spec.then, with_resolved_region(spec, stage.spec))}),
        network=replace(whole.network, later=(*whole.network.later, stage.network)),
        notes=[*whole.notes, *stage.notes],
    )


def _check_first(spec: Spec) -> None:
    if not kind_of(spec).locates:
        raise InputError(
            f"Tiles and later stages need a detector first, and this pipeline returns "
            f"{kind_of(spec).name}. Give one as --model and, if need be, name its --decoder."
        )
    if spec.region:
        raise InputError("region is for a later stage. Move it to that stage's spec.")


def _checked(whole: Resolved) -> Resolved:
    spec = whole.spec
    for stage in (spec, *spec.then):
        assert stage.model
        clashes = {
            "input": not stage.takes_photos,
            "per_request": stage.per_request,
            "decode.reduced": stage.decode.reduced,
            "model.keep_outputs": stage.model.keep_outputs,
            "model.normalize_beside": stage.model.normalize_beside,
            "model.prefilter": stage.model.prefilter,
            "model.fuse under DALI": stage.model.fuse and stage.engine == "dali",
        }
        if clash := next((key for key, is_set in clashes.items() if is_set), None):
            raise InputError(
                f"{clash} (in '{stage.name}') cannot be combined with tiles or later stages, which "
                "cut RGB photos of 8 bits at their full size, in one step. Remove it."
            )
    chain = [each.name for each in spec.then[:-1]]
    after = spec.then[-1].region.after if spec.then and spec.then[-1].region else None
    if spec.reads_text and chain not in ([], [after]):
        raise InputError(
            f"Only the text is returned, so '{chain[0]}' would have no effect. Remove it or, if it "
            "tells directions, put it before the recogniser and name it in region.after."
        )
    if (
        spec.decoder == "db"
        and not spec.reads_text
        and any(each.decoder == "ctc" for each in spec.then)
    ):
        raise InputError(
            "The recogniser must be the last stage. Give the direction model before it."
        )
    return whole
