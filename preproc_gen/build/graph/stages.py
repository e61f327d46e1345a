"""A pipeline with tiles or later stages: one step that decodes, cuts, and calls each network.

An ensemble cannot do this, since it fails with no region, or with more than a batch holds.
"""

from collections.abc import Iterator
from dataclasses import replace

from preproc_gen.build.engines.python.settings import settings_of
from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.graph.network import network_step, read_outputs
from preproc_gen.build.step import Step, by_name, python_step
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.result_kinds.kind import postprocessor_of
from preproc_gen.models.result_kinds.registry import kind_of, result_of
from preproc_gen.models.stage_sources import class_numbers, sources_of
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.pixels.settings import Output
from preproc_gen.runtime.postprocess import NETWORK
from preproc_gen.runtime.stages.cascade import Cascade
from preproc_gen.runtime.stages.regions import Regions
from preproc_gen.runtime.stages.stage import Stage
from preproc_gen.runtime.stages.tiles import Tiling
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec


def _on_raw_images(spec: Spec) -> list[Spec]:
    first, *later = spec.stages
    return [first.model_copy(update={"input": "raw"}), *later]


def _own_steps(stage: Spec, file: NetworkFile | None) -> tuple[Step | None, Step]:
    """The engine's model, unless that is Python and so runs inside the step; and the network."""
    assert stage.model
    engine = engine_for(stage).step(stage.changed("serving", guard=True))
    return None if engine.operation else engine, network_step(stage, stage.model, file)


def called_steps(spec: Spec, file: NetworkFile | None = None) -> Iterator[Step]:
    """The models that no ensemble lists."""
    files = [file, *file.later] if file else [None] * len(spec.stages)
    for stage, own in zip(_on_raw_images(spec), files, strict=True) if spec.is_staged else ():
        for step in filter(None, _own_steps(stage, own)):
            yield step


def _answer_tensors(stage: Spec) -> list[Signature]:
    assert stage.model
    outputs = kind_of(stage).outputs(stage.model)
    if tensors.MASK_GRID in by_name(outputs):
        outputs.append(Signature(tensors.MASK_VIEWS, "int32", (-1, 12)))
    return [*outputs, signatures.preprocess_outputs(stage)[1]]


def _regions(spec: Spec, stage: Spec) -> Regions | None:
    if not (region := stage.region):
        return None
    detector, classifier = sources_of(spec, stage)
    return Regions(
        detector,
        classifier,
        class_numbers(spec, stage),
        region.upside_down,
        region.cut,
        float(region.growth),
        region.max_regions,
        stage.resize.width,
        stage.resize.height,
        region.template,
    )


def _stage(spec: Spec, name: str, stage: Spec) -> Stage:
    assert stage.model
    (engine, network), serving = _own_steps(stage, None), stage.serving
    roles = read_outputs(stage, stage.model)
    return Stage(
        name=name,
        pixels=settings_of(stage),
        engine_model=engine.config.name if engine else None,
        engine_requests=min(serving.max_batch_size, 8)
        if engine and serving.dynamic_batching
        else 1,
        network_model=network.config.name,
        feeds={own: tensor.name for own, tensor in network.input_tensors.items()},
        roles={role.removeprefix(NETWORK): port.name for role, port in roles.items()},
        batch_size=network.batch_size,
        exact_batch=bool(stage.model.batching.exact),
        postprocessor=postprocessor_of(stage.model),
        outputs={each.name: Output(each.dtype, each.dims) for each in _answer_tensors(stage)},
        regions=_regions(spec, stage),
    )


def _of_later_stage(stage: Spec) -> Iterator[Signature]:
    parent = Signature(tensors.PARENT, "int32", (2,))
    for each in (*_answer_tensors(stage), parent):
        yield Signature(f"{stage.name}.{each.name}", each.dtype, (-1, *each.dims))


def stages_step(spec: Spec) -> tuple[Step, Step]:
    """As the whole job, and as the preprocessing alone."""
    names, serving = [spec.name, *(each.name for each in spec.then)], spec.serving
    cascade = Cascade(
        settings_of(spec),
        Tiling(**dict(spec.tiles)) if spec.tiles else None,
        [_stage(spec, *each) for each in zip(names, _on_raw_images(spec), strict=True)],
        spec.reads_text,
    )
    prepared = by_name(signatures.preprocess_outputs(spec))
    answer = by_name(
        [*_answer_tensors(spec), *(one for each in spec.then for one in _of_later_stage(each))]
    )
    answer |= {name: each for name, each in prepared.items() if name == tensors.MASK}
    shown = [
        Signature(f"{each.name}.{tensors.PIXELS}", each.tensor.dtype, (-1,)) for each in spec.then
    ]
    lines = {}
    if spec.reads_text and spec.model:
        lines = {f"lines.{each.name}": each for each in result_of(spec).outputs(spec.model)}
        lines[tensors.GEOMETRY] = prepared[tensors.GEOMETRY]
    (image,) = signatures.preprocess_inputs(spec)
    step = python_step(
        tensors.stages_model(spec.stem),
        cascade,
        by_name([image, *kind_of(spec).inputs()]),
        prepared | answer | by_name(shown) | lines,
        serving.max_batch_size,
        # On a GPU, enough of them that it never waits for the host's decoding.
        serving.threads if serving.device == "gpu" else serving.instances,
    )

    def giving(output_tensors: dict[str, Signature]) -> Step:
        return replace(
            step,
            output_tensors=output_tensors,
            client_outputs=[each.name for each in output_tensors.values()],
        )

    batch_size = 1 if -1 in spec.extent else serving.max_batch_size
    return giving(lines or answer), replace(
        giving(prepared), input_tensors=by_name([image]), batch_size=batch_size
    )
