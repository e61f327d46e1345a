"""This module lists the steps of each of a pipeline's ensembles, in the order in which they run.

A step is one Triton model. A pipeline named NAME has up to three ensembles:

- NAME does all the work: typically the guard, which refuses bad uploads, then the preprocessing,
  the network and the postprocessing.
- NAME_preprocess does only the preprocessing.
- NAME_base64 does the same as NAME, for an image that arrives as base64 text.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.graph.admission import with_admission
from preproc_gen.build.graph.network import (
    CUT_THRESHOLD,
    network_step,
    outputs_for_decoder,
    placement_tensors,
)
from preproc_gen.build.graph.onnx_steps import normalize_step, prefilter_steps
from preproc_gen.build.graph.stages import called_steps, stages_step
from preproc_gen.build.step import Step, by_name, python_step
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.result_kinds.kind import postprocessor_of
from preproc_gen.models.result_kinds.registry import kind_of
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.guard import Guard
from preproc_gen.runtime.postprocess import FORWARDED, Postprocess
from preproc_gen.spec import signatures
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

_BASE64_IMAGE = Signature(tensors.IMAGE, "object", (1,))


def ensembles_of(spec: Spec, file: NetworkFile | None = None) -> dict[str, list[Step]]:
    """Return the steps of each ensemble by its name. The pipeline's main ensemble comes first."""
    preprocess_name = tensors.preprocess_model(spec.stem)
    if spec.is_staged:
        whole_pipeline, preprocessing_only = stages_step(spec)
        guards = []
        steps = [whole_pipeline]
        preprocess_steps = [preprocessing_only]
    else:
        engine = _engine_step(spec)
        image = signatures.preprocess_inputs(spec)[0]
        guards = [_guard_step(spec, spec.stem, image, engine)] if spec.serving.guard else []
        steps = [engine]
        preprocess_steps = [*guards, engine]
        if spec.model:
            network = network_step(spec, spec.model, file)
            steps += _steps_from_network(spec, spec.model, network)
            if spec.normalizes_later and spec.model.fuse:
                # The fused network normalises, but a client of NAME_preprocess expects `pixels`.
                other_outputs = signatures.preprocess_outputs(spec)[1:]
                preprocess_steps.append(normalize_step(spec, network, other_outputs))

    ensembles = {spec.ensemble: with_admission(spec, [*guards, *steps])}
    # NAME_preprocess is the engine's own model, unless it needs other steps around it.
    if steps[0].config.name != preprocess_name:
        ensembles[preprocess_name] = preprocess_steps
    if spec.serving.base64:
        ensembles[tensors.base64_ensemble(spec.ensemble)] = _base64_steps(spec, steps)
    return ensembles


def all_steps(spec: Spec, file: NetworkFile | None = None) -> dict[str, Step]:
    """Return every model that is not an ensemble, by its name."""
    steps: dict[str, Step] = {}
    for ensemble_steps in [*ensembles_of(spec, file).values(), called_steps(spec, file)]:
        for step in ensemble_steps:
            # Ensembles share models. The main ensemble comes first and wins, because only its
            # steps have the tensors that load shedding adds to a config.
            steps.setdefault(step.config.name, step)
    return steps


def _base64_steps(spec: Spec, steps: Sequence[Step]) -> list[Step]:
    """Return the steps of NAME_base64: a guard that decodes the text, and then `steps`."""
    stem = tensors.base64_ensemble(spec.stem)
    *earlier, last = [_guard_step(spec, stem, _BASE64_IMAGE, steps[0]), *steps]
    if spec.model and spec.model.keep_outputs and spec.decoder and not spec.is_staged:
        # As JSON, the network's raw outputs would be megabytes.
        raw_names = {tensor.name for tensor in earlier[-1].output_tensors.values()}
        decoded_names = [name for name in last.client_outputs if name not in raw_names]
        last = replace(last, client_outputs=decoded_names)
    return with_admission(spec, [*earlier, last])


def _steps_from_network(spec: Spec, network: Network, step: Step) -> list[Step]:
    """Return the network's step, with those that normalise before it and decode after it."""
    steps = [normalize_step(spec, step), step] if network.normalize_beside else [step]
    if not spec.decoder:
        return steps
    # The prefilter gets its threshold from the first step, which also reads request parameters.
    prefilters = [
        replace(
            prefilter,
            input_tensors={**prefilter.input_tensors, tensors.SCORE_THRESHOLD: CUT_THRESHOLD},
        )
        for prefilter in prefilter_steps(spec, network, step)
    ]
    return [*steps, *prefilters, _postprocess_step(spec, network, step, prefilters)]


def _guard_step(spec: Spec, stem: str, upload: Signature, engine: Step) -> Step:
    """Return the guard, the step that refuses a bad upload before `engine` gets it."""
    serving, limits = spec.serving, upload_limits(spec)
    image, *other_inputs = signatures.preprocess_inputs(spec)
    inputs = [upload, *(tensor for tensor in other_inputs if tensor.name == tensors.SIZE)]
    outputs = {tensors.CHECKED_IMAGE: image}
    if tensors.LANE in engine.input_tensors:
        outputs[tensors.LANE] = engine.input_tensors[tensors.LANE]
    is_base64 = upload.dtype == "object"
    batch_pixels_per_image = limits.max_batch_pixels / serving.max_batch_size
    # On a GPU there is one guard for each of DALI's threads, so that the GPU never waits for one.
    instances = serving.threads if serving.device == "gpu" else _light_instances(spec)
    return python_step(
        tensors.guard_model(stem),
        Guard(limits, is_base64, batch_pixels_per_image),
        by_name(inputs),
        outputs,
        serving.max_batch_size,
        instances,
    )


def _light_instances(spec: Spec) -> int:
    """Return the number of instances for a Python step that has little to do."""
    serving = spec.serving
    if serving.device == "gpu":
        return max((serving.cores or 1) // 2, 2)
    instances = serving.instances or 2
    if instances == 1:
        return 1
    return max(instances // 4, 2)


def _engine_step(spec: Spec) -> Step:
    """Return the preprocessing step, with the batch size that an ensemble's request may have."""
    step = engine_for(spec).step(spec)
    # The DALI backend silently corrupts a response whose samples differ in shape.
    batch_size = 1 if -1 in spec.extent else spec.serving.max_batch_size
    return replace(step, batch_size=batch_size, client_outputs=[*step.output_tensors])


def _postprocess_step(
    spec: Spec, network: Network, network_step: Step, prefilters: Sequence[Step]
) -> Step:
    """Return the step that decodes the outputs of `network_step`."""
    kind, placement = kind_of(spec), placement_tensors(spec)
    # A role is the decoder's name for an output of the network.
    roles = {port.name: role for role, port in outputs_for_decoder(spec, network).items()}
    raw_tensors = {
        roles.get(port_name, f"other_{port_name}"): tensor
        for port_name, tensor in network_step.output_tensors.items()
    }
    for prefilter in prefilters:
        raw_tensors |= prefilter.output_tensors
    placement_inputs = [
        replace(tensor, optional=tensor.name == tensors.MASK) for tensor in placement
    ]
    input_tensors = raw_tensors | by_name([*placement_inputs, *kind.inputs()])

    # Triton skips a step if none of its outputs is asked for. It then also skips the steps that
    # feed it, even if one of their outputs is asked for, and deadlocks. So every output of the
    # ensemble passes through this last step.
    forwarded = by_name(placement)
    if network.keep_outputs:
        forwarded = raw_tensors | forwarded
    output_tensors = by_name(kind.outputs(network))
    output_tensors |= {FORWARDED + name: tensor for name, tensor in forwarded.items()}

    def as_declared(named_tensors: Mapping[str, Signature]) -> dict[str, Signature]:
        """Return the tensors with the dims that this step's config gives them.

        If a raw output has no batch axis, this step must turn Triton's batching off. All other
        tensors must then list their batch axis in their dims.
        """
        declared = dict(named_tensors)
        for name, tensor in named_tensors.items():
            if not network_step.batched and tensor not in raw_tensors.values():
                declared[name] = replace(tensor, dims=(network_step.batch_size, *tensor.dims))
        return declared

    # A result as large as the photo, such as a depth map, takes as long as the preprocessing. So
    # it needs as many instances.
    is_heavy = kind.has_large_results and spec.serving.device == "cpu"
    step = python_step(
        tensors.postprocess_model(spec.stem),
        Postprocess(postprocessor_of(network)),
        as_declared(input_tensors),
        as_declared(output_tensors),
        spec.serving.max_batch_size if network_step.batched else 0,
        spec.serving.instances if is_heavy else _light_instances(spec),
    )
    # Decoded results always have a batch axis. Only forwarded raw outputs can lack one.
    is_batched = network_step.batched or not network.keep_outputs
    return replace(
        step,
        input_tensors=input_tensors,
        output_tensors=output_tensors if is_batched else as_declared(output_tensors),
        batch_size=spec.serving.max_batch_size,
        batched=is_batched,
    )
