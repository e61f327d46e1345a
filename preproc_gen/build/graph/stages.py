"""This module builds the models of a pipeline that has tiles or later stages.

One Python step, NAME_stages, decodes the photo and cuts it into crops: tiles, or the regions around
detected boxes. It calls each network through Triton's business logic scripting (BLS). An ensemble
cannot do that work, because it fails when there is no region, or more than a batch holds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from preproc_gen.build.engines.python.settings import settings_of
from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.graph.ensemble import KEEP_FILE_CONTENT, batch_size_of, ensemble
from preproc_gen.build.graph.network import network_step, outputs_for_decoder
from preproc_gen.build.step import Step, by_name, python_step
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.result_kinds.kind import postprocessor_of
from preproc_gen.models.result_kinds.registry import kind_of, pipeline_result_kind
from preproc_gen.models.stage_sources import class_numbers, sources_of
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.operation import Host, Run
from preproc_gen.runtime.pixels.settings import Output
from preproc_gen.runtime.postprocess import NETWORK
from preproc_gen.runtime.stages.cascade import Cascade
from preproc_gen.runtime.stages.regions import Regions
from preproc_gen.runtime.stages.stage import DeviceEnsemble, Stage
from preproc_gen.runtime.stages.tiles import Tiling
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec

# The most BLS requests that one instance has in flight. Each needs a thread.
_MAX_CONCURRENT_REQUESTS = 16
# A text recogniser still reads a line that is squeezed to half of its width.
_MAX_SQUEEZE = 2
# A line that is longer than this many times its height is divided, even if the recogniser accepts
# it, because the cost of attention grows with the square of the length.
_MAX_LINE_ASPECT = 100


@dataclass(frozen=True)
class _StageModels:
    """Holds the models that the Python step calls for one stage."""

    # None under the Python engine, whose code runs inside the step.
    engine: Step | None
    network: Step
    # An ensemble of the engine and the network, if that can keep the pixels on a GPU.
    device_ensemble: Step | None


def called_steps(spec: Spec, file: NetworkFile | None = None) -> Iterator[Step]:
    """Yield the models that NAME_stages calls, each after the models that it depends on."""
    if not spec.is_staged:
        return
    files = [file, *file.later] if file else [None] * len(spec.stages)
    for stage, stage_file in zip(_stages_with_raw_input(spec), files, strict=True):
        models = _models_of(stage, stage_file)
        yield from filter(None, (models.engine, models.network, models.device_ensemble))


def stages_step(spec: Spec) -> tuple[Step, Step]:
    """Return two steps that share the model NAME_stages, and ask it for different outputs.

    The first gives the pipeline's results. The second gives only the preprocessing's outputs.
    """
    assert spec.model
    preprocessed = by_name(signatures.preprocess_outputs(spec))
    results = by_name(_result_tensors(spec))
    # Only `verify` asks for the pixels that each later stage receives.
    crop_pixels = []
    for stage in spec.then:
        results |= by_name(_later_stage_tensors(stage))
        crop_pixels.append(Signature(f"{stage.name}.{tensors.PIXELS}", stage.tensor.dtype, (-1,)))
    if tensors.MASK in preprocessed:
        results[tensors.MASK] = preprocessed[tensors.MASK]
    lines = {}
    if spec.reads_text:
        lines = {
            f"lines.{output.name}": output
            for output in pipeline_result_kind(spec).outputs(spec.model)
        }
        lines[tensors.GEOMETRY] = preprocessed[tensors.GEOMETRY]

    (image,) = signatures.preprocess_inputs(spec)
    serving = spec.serving
    step = python_step(
        tensors.stages_model(spec.stem),
        cascade_of(spec),
        by_name([image, *kind_of(spec).inputs()]),
        preprocessed | results | by_name(crop_pixels) | lines,
        serving.max_batch_size,
        # A GPU needs enough instances that it never waits for the host to decode.
        serving.threads if serving.device == "gpu" else serving.instances,
    )
    preprocessing = replace(
        _with_outputs(step, preprocessed),
        input_tensors=by_name([image]),
        batch_size=1 if -1 in spec.extent else serving.max_batch_size,
    )
    return _with_outputs(step, lines or results), preprocessing


def cascade_of(spec: Spec) -> Cascade:
    """Return the settings with which NAME_stages runs."""
    names = [spec.name, *(stage.name for stage in spec.then)]
    stages = zip(names, _stages_with_raw_input(spec), strict=True)
    return Cascade(
        upload=settings_of(spec),
        tiling=Tiling(**dict(spec.tiles), finds_lines=spec.decoder == "db") if spec.tiles else None,
        stages=[_stage_settings(spec, name, stage) for name, stage in stages],
        reads_text=spec.reads_text,
        max_line_aspect=_max_line_aspect(spec.then[-1]) if spec.reads_text else None,
    )


def _with_outputs(step: Step, outputs: dict[str, Signature]) -> Step:
    client_outputs = [output.name for output in outputs.values()]
    return replace(step, output_tensors=outputs, client_outputs=client_outputs)


def _stages_with_raw_input(spec: Spec) -> list[Spec]:
    """Return every stage's spec. Even the first takes raw pixels, because NAME_stages decodes."""
    first, *later = spec.stages
    return [first.model_copy(update={"input": "raw"}), *later]


def _models_of(stage: Spec, file: NetworkFile | None) -> _StageModels:
    assert stage.model
    # NAME_stages checks each crop, as a guard would, so the engine needs no checks of its own.
    engine = engine_for(stage).step(stage.changed("serving", guard=True))
    network = network_step(stage, stage.model, file)
    if engine.operation:
        return _StageModels(None, network, None)
    return _StageModels(engine, network, _device_ensemble(stage, engine, network))


def _device_ensemble(stage: Spec, engine: Step, network: Step) -> Step | None:
    """Return an ensemble of the engine and the network, if the stage's pixels can stay on a GPU.

    A static batch must arrive in one request, and a request holds crops of only one size. So a
    static batch of boxes, which all differ in size, is collected on the host after the engine.
    """
    assert stage.model
    if not stage.preprocesses_on_gpu:
        return None
    static_batch = stage.model.batching.static_size
    crops_differ_in_size = stage.region is not None and stage.region.cut in ("box", "quad")
    if static_batch > 1 and (crops_differ_in_size or engine.batch_size < static_batch):
        return None
    steps = [engine, network]
    return Step(
        config=ensemble(f"{stage.stem}_crops", steps),
        input_tensors=engine.input_tensors,
        output_tensors=network.output_tensors,
        files=lambda: {"1/.keep": KEEP_FILE_CONTENT},
        open=_open_ensemble,
        batch_size=batch_size_of(steps),
    )


def _open_ensemble(host: Host) -> Run:
    raise AssertionError("An ensemble has no instances. The runner follows its config.")


def _stage_settings(spec: Spec, name: str, stage: Spec) -> Stage:
    """Return the settings with which NAME_stages runs one stage of the pipeline `spec`."""
    assert stage.model
    models, serving = _models_of(stage, None), stage.serving
    network = models.network
    # A role is the decoder's name for an output of the network, such as "boxes".
    roles = {
        role.removeprefix(NETWORK): port.name
        for role, port in outputs_for_decoder(stage, stage.model).items()
    }
    device_ensemble = None
    if models.device_ensemble:
        device_ensemble = DeviceEnsemble(
            ensemble_model=models.device_ensemble.config.name,
            roles={role: network.output_tensors[output].name for role, output in roles.items()},
            batch_size=models.device_ensemble.batch_size,
        )
    concurrent_requests = 1
    if models.engine and serving.dynamic_batching:
        concurrent_requests = min(serving.max_batch_size, _MAX_CONCURRENT_REQUESTS)
    return Stage(
        name=name,
        pixels=settings_of(stage),
        engine_model=models.engine.config.name if models.engine else None,
        concurrent_requests=concurrent_requests,
        network_model=network.config.name,
        feeds={input_name: source.name for input_name, source in network.input_tensors.items()},
        roles=roles,
        batch_size=network.batch_size,
        exact_batch=bool(stage.model.batching.static_size),
        device_ensemble=device_ensemble,
        postprocessor=postprocessor_of(stage.model),
        outputs={
            output.name: Output(output.dtype, output.dims) for output in _result_tensors(stage)
        },
        regions=_region_settings(spec, stage),
    )


def _region_settings(spec: Spec, stage: Spec) -> Regions | None:
    region = stage.region
    if not region:
        return None
    detector, classifier = sources_of(spec, stage)
    return Regions(
        detector=detector,
        classifier=classifier,
        classes=class_numbers(spec, stage),
        upside_down=region.upside_down,
        cut=region.cut,
        margin=float(region.effective_margin),
        max_regions=region.max_regions,
        width=stage.resize.width,
        height=stage.resize.height,
        template=region.template,
    )


def _max_line_aspect(recogniser: Spec) -> float:
    """Return the greatest ratio of length to height at which the recogniser can read a line."""
    resize = recogniser.resize
    if resize.max_width:
        return float(min(resize.max_width / resize.height, _MAX_LINE_ASPECT))
    return _MAX_SQUEEZE * resize.width / resize.height


def _result_tensors(stage: Spec) -> list[Signature]:
    """Return the tensors of one stage's result for one photo or region."""
    assert stage.model
    outputs = kind_of(stage).outputs(stage.model)
    if tensors.MASK_GRID in by_name(outputs):
        # Each mask has a row with its crop's geometry (8), grid (2) and place in the photo (2).
        outputs.append(Signature(tensors.MASK_VIEWS, "int32", (-1, 12)))
    return [*outputs, by_name(signatures.preprocess_outputs(stage))[tensors.GEOMETRY]]


def _later_stage_tensors(stage: Spec) -> Iterator[Signature]:
    """Yield a later stage's outputs, which have its name in front and a row for each region."""
    parent = Signature(tensors.PARENT, "int32", (2,))
    for output in (*_result_tensors(stage), parent):
        yield Signature(f"{stage.name}.{output.name}", output.dtype, (-1, *output.dims))
