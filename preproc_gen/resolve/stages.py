"""This module resolves a whole pipeline: its first network, and then each later stage.

A later stage is a network under `then`, which runs on regions cut from the photo. The first spec is
the spec of the first network, and it also holds what all stages share.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from preproc_gen.models.hub.files import is_checkpoint
from preproc_gen.models.network_file import read_network
from preproc_gen.models.result_kinds.registry import kind_of
from preproc_gen.models.stage_sources import region_of
from preproc_gen.protocol.errors import InputError, WarningNote
from preproc_gen.resolve.importers.record import Imported, RecoverProcessor
from preproc_gen.resolve.loading import last_value
from preproc_gen.resolve.presets import load_preset
from preproc_gen.resolve.regions import with_resolved_region
from preproc_gen.resolve.resolution import Resolved, resolve, resolve_again
from preproc_gen.resolve.settings import Layer, flatten
from preproc_gen.spec.model import Spec
from preproc_gen.spec.stages import Tiles

# The first spec sets these keys and sections for every stage.
_SHARED_KEYS = ("serving", "kubernetes", "input", "decode.exif_orientation", "limits", "version")
# The tile size for a text detector that takes a page of any size without shrinking it.
_TILE_SIZE_WITHOUT_SHRINKING = 4000
# This is the lowest value that `tiles.size` accepts.
_SMALLEST_TILE_SIZE = 32


def resolve_pipeline(
    explicit: Sequence[Layer],
    origin: Path | Imported | None = None,
    recover: RecoverProcessor | None = None,
) -> Resolved:
    """Merge the user's settings into a complete spec, with all of its stages.

    The arguments are those of `resolve`, which handles one network.
    """
    stage_layers: list[Layer] = []
    for layer in explicit:
        stage_layers += layer.values.get("then") or ()
    first_layers = [_without(layer, "then") for layer in explicit]
    preset, labels = last_value(explicit, "preset"), last_value(explicit, "model.labels")
    if stage_layers and labels and preset and load_preset(str(preset)).then:
        # A preset with later stages is one for reading text. A text detector has no classes to
        # name, so these labels are the recogniser's dictionary.
        first_layers = [_without(layer, "model.labels") for layer in first_layers]
        recogniser = stage_layers[-1]
        stage_layers[-1] = replace(recogniser, values={**recogniser.values, "model.labels": labels})

    pipeline = _with_page_tiles(resolve(first_layers, origin, recover), first_layers)
    if not stage_layers and not pipeline.spec.tiles:
        return _without_region(pipeline)
    _check_first_stage(pipeline.spec)
    for layer in stage_layers:
        pipeline = _with_stage(pipeline, _resolve_stage(pipeline.spec, layer, recover))
    _check_settings(pipeline.spec)
    _check_text_stages(pipeline.spec)
    return pipeline


def resolve_pipeline_again(stored: Spec, repository: Path) -> Resolved:
    """Apply this release's checks to the spec in a manifest, and to each of its stages."""
    pipeline = resolve_again(stored.model_copy(update={"then": ()}), repository)
    # A stage's files are stored under its prefixed name, but its spec keeps the short name.
    for short_named, prefixed in zip(stored.then, stored.stages[1:], strict=True):
        stage = resolve_again(_with_serving_of(stored, prefixed), repository)
        stage_spec = stage.spec.model_copy(update={"name": short_named.name})
        pipeline = _with_stage(pipeline, replace(stage, spec=stage_spec))
    return pipeline


def _without(layer: Layer, *removed: str) -> Layer:
    """Return the layer without these keys, and without the keys in these sections."""
    values = {
        key: value
        for key, value in layer.values.items()
        if not any(key == name or key.startswith(f"{name}.") for name in removed)
    }
    return replace(layer, values=values)


def _with_page_tiles(resolved: Resolved, explicit: Sequence[Layer]) -> Resolved:
    """Give a text detector the tiles that it needs for strips and for very long pages.

    Without them, such a page is shrunk until the detector sees no text.
    """
    spec = resolved.spec
    sets_tiles = any(key.startswith("tiles") for layer in explicit for key in layer.values)
    if spec.decoder != "db" or sets_tiles or _unsupported_setting(spec):
        return resolved
    resize = spec.resize
    if resize.max_size:
        size = resize.max_size
    elif resize.mode in ("stretch", "not_larger"):
        size = max(resize.height, resize.width, _SMALLEST_TILE_SIZE)
    else:
        size = _TILE_SIZE_WITHOUT_SHRINKING
    tiles = Tiles(size=size, pages=True, larger=False)
    return replace(resolved, spec=spec.model_copy(update={"tiles": tiles}))


def _without_region(resolved: Resolved) -> Resolved:
    """Remove a `region` section from a pipeline of one network, with a warning."""
    if not resolved.spec.region:
        return resolved
    note = WarningNote(
        "region has no effect, because it is only for a later stage. Give this spec to --then."
    )
    spec = resolved.spec.model_copy(update={"region": None})
    return replace(resolved, spec=spec, notes=[*resolved.notes, note])


def _with_serving_of(first: Spec, stage: Spec) -> Spec:
    """Return the stage with the first spec's `serving` section, and room for a static batch."""
    assert stage.model
    batch_size = max(first.serving.max_batch_size, stage.model.batching.static_size)
    serving = first.serving.model_copy(update={"max_batch_size": batch_size, "base64": False})
    return stage.model_copy(update={"serving": serving})


def _resolve_stage(first: Spec, layer: Layer, recover: RecoverProcessor | None) -> Resolved:
    """Resolve one later stage from its settings."""
    explicit = _without(layer, *_SHARED_KEYS)
    model_path = explicit.values.get("model.path")
    if not model_path:
        raise InputError(f"A later stage needs a model, but {layer.origin} has no model.path.")
    if explicit.values.keys() & {"then", "tiles.size"}:
        raise InputError(
            f"{layer.origin} has tiles or stages of its own, which only the first spec may have. "
            "List every stage in the first spec, and name the one that it follows in region.after."
        )
    path = Path(str(model_path))
    inherited = {
        "name": re.sub(r"[^A-Za-z0-9_-]+", "_", path.stem).strip("_-") or "stage",
        "input": "raw",
        "engine": first.engine,
        "region": {},
        "serving.device": first.serving.device,
        "serving.triton": first.serving.triton,
        "limits.megapixels": first.limits.megapixels,
    }
    layers = [Layer("the first spec", inherited, explicit=False)]
    has_only_a_model = explicit.values.keys() <= {"model.path", "model.labels"}
    if has_only_a_model and not is_checkpoint(model_path):
        layers += _layers_from_preset(first, path)
    try:
        resolved = resolve([*layers, explicit], recover=recover)
    except InputError as error:
        if not has_only_a_model:
            raise
        raise InputError(
            f"{error}\nFlags apply only to the first network. For this later stage, give --then "
            f"a spec file, such as: {{preset: NAME, model: {{path: {path.name}}}}}"
        ) from error

    # Each note keeps its class, so that a warning stays a warning.
    notes = [type(note)(f"{resolved.spec.name}: {note}") for note in resolved.notes]
    if unused_keys := sorted(layer.values.keys() - explicit.values.keys()):
        notes.append(
            WarningNote(
                f"{', '.join(unused_keys)} (from {layer.origin}) has no effect: the first spec "
                "sets that for every stage. Move it there."
            )
        )
    return replace(resolved, spec=_with_serving_of(first, resolved.spec), notes=notes)


def _layers_from_preset(first: Spec, path: Path) -> list[Layer]:
    """Return the settings that the first spec's preset has for this model, if it has any.

    A preset tells its later stages apart by the rank of the model's first output.
    """
    templates = load_preset(first.preset).then if first.preset else ()
    if not templates:
        return []
    outputs = read_network(path).outputs
    for template in templates:
        if outputs and template["output_rank"] == len(outputs[0].shape):
            origin = f"preset {first.preset}"
            layer = Layer(origin, flatten(template["spec"], origin))
            if layer.values.get("region.after") not in [stage.name for stage in first.then]:
                # The stage that it would follow, such as the direction model, was left out.
                layer = _without(layer, "region.after", "region.upside_down")
            return [layer]
    return []


def _with_stage(pipeline: Resolved, stage: Resolved) -> Resolved:
    """Return the pipeline with this stage added at its end."""
    spec = pipeline.spec
    assert pipeline.network and stage.network
    # The name "lines" is reserved: the outputs of a text pipeline are "lines.texts" and so on.
    if stage.spec.name in ("lines", *(earlier.name for earlier in spec.then)):
        raise InputError(
            f"Every stage needs its own name, and '{stage.spec.name}' is taken. Set another "
            "`name` in that stage's spec."
        )
    stages = (*spec.then, with_resolved_region(spec, stage.spec))
    return replace(
        pipeline,
        spec=spec.model_copy(update={"then": stages}),
        network=replace(pipeline.network, later=(*pipeline.network.later, stage.network)),
        notes=[*pipeline.notes, *stage.notes],
    )


def _check_first_stage(spec: Spec) -> None:
    """Refuse a first network that returns no boxes to cut or to merge."""
    if not kind_of(spec).has_boxes:
        raise InputError(
            "Tiles and later stages need a detector first, but this pipeline returns "
            f"{kind_of(spec).name}. Give a detector as --model and, if necessary, its --decoder."
        )
    if spec.region:
        raise InputError(
            "The first spec has a region section, which is only for a later stage. Move it to "
            "that stage's spec."
        )


def _unsupported_setting(stage: Spec) -> str | None:
    """Return a key of this stage that cannot be combined with tiles or later stages."""
    assert stage.model
    if not stage.takes_photos:
        return "input"
    if stage.per_request:
        return "per_request"
    if stage.decode.reduced:
        return "decode.reduced"
    if stage.model.fuse and stage.engine == "dali":
        return "model.fuse under DALI"
    for key in ("keep_outputs", "normalize_beside", "prefilter"):
        if getattr(stage.model, key):
            return f"model.{key}"
    return None


def _check_settings(spec: Spec) -> None:
    """Refuse the settings that cannot be combined with tiles or later stages."""
    for stage in (spec, *spec.then):
        if key := _unsupported_setting(stage):
            raise InputError(
                f"{key} (in '{stage.name}') cannot be combined with tiles or later stages, which "
                "work on 8-bit RGB photos at their full size, in one step. Remove it."
            )


def _check_text_stages(spec: Spec) -> None:
    """Refuse a text pipeline in which the result of some stage would be lost."""
    if spec.reads_text:
        direction_stage = region_of(spec.then[-1]).after
        for stage in spec.then[:-1]:
            if stage.name != direction_stage:
                raise InputError(
                    f"A text pipeline returns only its lines, so '{stage.name}' would have no "
                    "effect. Remove it or, if it classifies directions, name it in the "
                    "recogniser's region.after."
                )
    elif spec.decoder == "db" and any(stage.decoder == "ctc" for stage in spec.then):
        raise InputError(
            f"The recogniser must be the last stage, but '{spec.then[-1].name}' follows it. Give "
            "the direction model before the recogniser."
        )
