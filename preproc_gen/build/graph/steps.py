"""The steps of a spec, in order."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import chain

from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.graph.fusing import fusion_of
from preproc_gen.build.graph.network import CUT_THRESHOLD, network_step, placement, read_outputs
from preproc_gen.build.graph.onnx_steps import candidates_step, normalize_step
from preproc_gen.build.graph.stages import called_steps, stages_step
from preproc_gen.build.step import Step, by_name, python_step
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.result_kinds.kind import postprocessor_of
from preproc_gen.models.result_kinds.registry import kind_of
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.guard import Guard
from preproc_gen.runtime.postprocess import FORWARDED, Postprocess
from preproc_gen.runtime.threshold import WithThreshold
from preproc_gen.spec import signatures
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

_TEXT = Signature(tensors.IMAGE, "object", (1,))


def ensembles_of(spec: Spec, file: NetworkFile | None = None) -> dict[str, list[Step]]:
    """The steps of each ensemble, by its name. They share all but the first."""
    ensembles = _of_stages(spec) if spec.is_staged else _of_one_network(spec, file)
    for step in chain(*ensembles.values()):
        configs.bound_queue(step.config, spec.serving.queue_length, spec.serving.queue_seconds)
    return ensembles


def all_steps(spec: Spec, file: NetworkFile | None = None) -> dict[str, Step]:
    """Every model that is no ensemble, by its name."""
    listed = chain(*reversed(ensembles_of(spec, file).values()))
    return {step.config.name: step for step in (*listed, *called_steps(spec, file))}


def _of_stages(spec: Spec) -> dict[str, list[Step]]:
    whole, alone = stages_step(spec)
    ensembles = {spec.ensemble: [whole], tensors.preprocess_model(spec.stem): [alone]}
    if spec.serving.base64:
        guard = _guard(spec, tensors.base64_ensemble(spec.stem), _TEXT, whole)
        ensembles[tensors.base64_ensemble(spec.ensemble)] = [guard, whole]
    return ensembles


def _of_one_network(spec: Spec, file: NetworkFile | None) -> dict[str, list[Step]]:
    engine, image = _preprocess(spec), signatures.preprocess_inputs(spec)[0]
    guards = [_guard(spec, spec.stem, image, engine)] if spec.serving.guard else []
    from_text = _guard(spec, tensors.base64_ensemble(spec.stem), _TEXT, engine)
    later, alone = [], [engine]
    if spec.model:
        network = network_step(spec, spec.model, file)
        later = _from_network_on(spec, spec.model, network)
        if spec.normalizes_later and spec.model.fuse:
            alone.append(normalize_step(spec, network, signatures.preprocess_outputs(spec)[1:]))
        if fusion_of(spec, spec.model).back:
            default = spec.model.score_threshold
            if engine.operation:
                engine = _with_threshold(engine, default)
            else:
                guards, from_text = (
                    [_with_threshold(guards[0], default)],
                    _with_threshold(from_text, default),
                )
    ensembles = {spec.ensemble: [*guards, engine, *later]}
    if engine.config.name != (name := tensors.preprocess_model(spec.stem)):
        # So that a client of the preprocessing alone passes the guard too, and gets `pixels`.
        ensembles[name] = [*map(_without_threshold, guards), *alone]
    if spec.serving.base64:
        steps = [from_text, engine, *later]
        last = steps.pop()
        if spec.model and spec.model.keep_outputs:
            # No earlier program reads them from this ensemble, and as JSON they are megabytes.
            own = {tensor.name for tensor in steps[-1].output_tensors.values()}
            last = replace(
                last, client_outputs=[each for each in last.client_outputs if each not in own]
            )
        ensembles[tensors.base64_ensemble(spec.ensemble)] = [*steps, last]
    return ensembles


def _from_network_on(spec: Spec, network: Network, step: Step) -> list[Step]:
    steps = [normalize_step(spec, step), step] if network.normalize_beside else [step]
    if spec.decoder:
        cut = candidates_step(spec, network, step)
        steps += [*cut, _postprocess(spec, network, step, cut)]
    return steps


def _with_threshold(step: Step, default: float) -> Step:
    assert step.operation
    asked = Signature(tensors.SCORE_THRESHOLD, "float32", (1,), optional=True)
    config = deepcopy(step.config)
    config.MergeFrom(configs.declare(config.name, config.max_batch_size, [asked], [CUT_THRESHOLD]))
    input_tensors, output_tensors = (
        {**step.input_tensors, asked.name: asked},
        {**step.output_tensors, **by_name([CUT_THRESHOLD])},
    )
    return replace(
        step, config=config, input_tensors=input_tensors, output_tensors=output_tensors
    ).running(WithThreshold(step.operation, default))


def _without_threshold(step: Step) -> Step:
    input_tensors, output_tensors = dict(step.input_tensors), dict(step.output_tensors)
    input_tensors.pop(tensors.SCORE_THRESHOLD, None)
    output_tensors.pop(tensors.CUT_THRESHOLD, None)
    return replace(step, input_tensors=input_tensors, output_tensors=output_tensors)


def _guard(spec: Spec, ensemble: str, upload: Signature, engine: Step) -> Step:
    (image, *others), serving = signatures.preprocess_inputs(spec), spec.serving
    limits = upload_limits(spec)
    lanes = {name: each for name, each in engine.input_tensors.items() if name == tensors.LANE}
    return python_step(
        tensors.guard_model(ensemble),
        Guard(limits, upload.dtype == "object", limits.max_batch_pixels / serving.max_batch_size),
        by_name([upload, *(tensor for tensor in others if tensor.name == tensors.SIZE)]),
        {tensors.CHECKED_IMAGE: image} | lanes,
        serving.max_batch_size,
        # A process for each of DALI's threads, so that Python is never what a GPU waits for.
        serving.threads if serving.device == "gpu" else _light_instances(spec),
    )


def _light_instances(spec: Spec) -> int:
    """Of a step that has little to do. One instance of a GPU's would outrun one of these."""
    return min(spec.serving.instances or 2, 2) if spec.serving.device == "cpu" else 2


def _preprocess(spec: Spec) -> Step:
    step = engine_for(spec).step(spec)
    # The DALI backend silently corrupts a reply whose samples differ in shape.
    batch_size = 1 if -1 in spec.extent else spec.serving.max_batch_size
    return replace(step, batch_size=batch_size, client_outputs=[*step.output_tensors])


def _postprocess(spec: Spec, network: Network, before: Step, cut: Sequence[Step]) -> Step:
    kind, placed = kind_of(spec), placement(spec)
    roles = {port.name: name for name, port in read_outputs(spec, network).items()}
    raw = {roles.get(own, f"other_{own}"): tensor for own, tensor in before.output_tensors.items()}
    for step in cut:
        raw |= step.output_tensors
    optional_mask = [replace(tensor, optional=tensor.name == tensors.MASK) for tensor in placed]
    input_tensors = raw | by_name([*optional_mask, *kind.inputs()])
    # Triton drops a step none of whose outputs is asked for, then every step that fed it, even
    # one whose output was asked for, and deadlocks. So all outputs pass through this last one.
    forwarded = (raw if network.keep_outputs else {}) | by_name(placed)
    output_tensors = by_name(kind.outputs(network)) | {
        FORWARDED + own: each for own, each in forwarded.items()
    }

    def whole(side: Mapping[str, Signature]) -> dict[str, Signature]:
        """Beside outputs that have no batch axis, the others' is spelled out."""
        return {
            own: tensor
            if before.batched or tensor in raw.values()
            else replace(tensor, dims=(before.batch_size, *tensor.dims))
            for own, tensor in side.items()
        }

    step = python_step(
        tensors.postprocess_model(spec.stem),
        Postprocess(postprocessor_of(network)),
        whole(input_tensors),
        whole(output_tensors),
        spec.serving.max_batch_size if before.batched else 0,
        _light_instances(spec),
    )
    batched = before.batched or not network.keep_outputs
    return replace(
        step,
        input_tensors=input_tensors,
        output_tensors=output_tensors if batched else whole(output_tensors),
        batch_size=spec.serving.max_batch_size,
        batched=batched,
    )
