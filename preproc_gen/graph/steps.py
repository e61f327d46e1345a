"""The steps of a spec, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen import configs, tensors
from preproc_gen.answers.kind import reader_of
from preproc_gen.answers.registry import decoded_outputs, kind_of
from preproc_gen.engines.registry import engine_for
from preproc_gen.graph.onnx_steps import candidates_step, normalize_step
from preproc_gen.graph.warmup import add_network_warmup, meets_unwarmed_shapes
from preproc_gen.network import NetworkFile, is_plan, session_run
from preproc_gen.runtime.guard import Guard
from preproc_gen.runtime.postprocess import FORWARDED, Postprocess
from preproc_gen.spec import signatures
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network
from preproc_gen.step import Step, by_name, python_step
from preproc_gen.tensors import Signature

_CHECKED_IMAGE = "checked_image"


def ensembles_of(spec: Spec, file: NetworkFile | None = None) -> dict[str, list[Step]]:
    """The steps of each ensemble, by its name. They share all but the first."""
    steps = [_preprocess(spec)]
    if spec.model:
        network = _network(spec, spec.model, file)
        steps += [*normalize_step(spec, network), network]
        if spec.decoder:
            cut = candidates_step(spec, spec.model, network)
            steps += [*cut, _postprocess(spec, spec.model, network, cut)]
    image = signatures.preprocess_inputs(spec)[0]
    guard = [_guard(spec, spec.stem, image, steps[0])] if spec.serving.guard else []
    ensembles = {spec.ensemble: [*guard, *steps]}
    if steps[0].config.name != (alone := tensors.preprocess_model(spec.stem)):
        # So that a client of the preprocessing alone passes the guard too.
        ensembles[alone] = [*guard, steps[0]]
    if spec.serving.base64:
        name = tensors.base64_ensemble(spec.ensemble)
        last, text = steps[-1], Signature(image.name, "object", (1,))
        if spec.model and spec.model.keep_outputs:
            # No earlier program reads them from this ensemble, and as JSON they are megabytes.
            own = {tensor.name for tensor in steps[-2].gives.values()}
            last = replace(last, offers=[each for each in last.offers if each not in own])
        ensembles[name] = [
            _guard(spec, tensors.base64_ensemble(spec.stem), text, steps[0]),
            *steps[:-1],
            last,
        ]
    for step in chain(*ensembles.values()):
        configs.bound_queue(step.config, spec.serving.queue_length, spec.serving.queue_seconds)
    return ensembles


def _guard(spec: Spec, ensemble: str, upload: Signature, engine: Step) -> Step:
    (image, *others), serving = signatures.preprocess_inputs(spec), spec.serving
    limits = upload_limits(spec)
    lanes = {name: each for name, each in engine.takes.items() if name == tensors.LANE}
    return python_step(
        tensors.guard_model(ensemble),
        Guard(limits, upload.dtype == "object", limits.max_batch_pixels / serving.max_batch_size),
        by_name([upload, *(tensor for tensor in others if tensor.name == tensors.SIZE)]),
        {_CHECKED_IMAGE: image} | lanes,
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
    return replace(step, batch_size=batch_size, offers=[*step.gives])


def _placement(spec: Spec) -> Sequence[Signature]:
    """What tells a client where its image lay."""
    outputs = signatures.preprocess_outputs(spec)
    return [tensor for tensor in outputs if tensor.name in (tensors.GEOMETRY, tensors.MASK)]


def _add_network_instances(config: pb.ModelConfig, spec: Spec, network: Network) -> None:
    if is_plan(network.path) or spec.serving.device == "gpu":
        configs.add_instances(config, "gpu", 1)
        return
    # By default each has a thread for every core, and a second only fills the first one's pauses.
    count = spec.serving.instances or 2
    configs.add_instances(config, "cpu", count if network.threads else min(count, 2))
    if network.threads:
        config.parameters["intra_op_thread_count"].string_value = str(network.threads)


def _network(spec: Spec, network: Network, file: NetworkFile | None) -> Step:
    # A static batch axis stays part of the shape: relabelled, a model may fold a batch into one.
    merges = network.batching.merges
    most = network.batching.most(spec.serving.max_batch_size)
    image, prepared = network.image_input, by_name(signatures.preprocess_outputs(spec))
    offered = network.keep_outputs or not spec.decoder
    served = {port.name: port for port in network.outputs} if offered else decoded_outputs(network)
    config = configs.declare(
        tensors.network_model(spec.stem),
        most if merges else 0,
        *(
            [
                Signature(port.name, port.dtype, port.shape[1:] if merges else port.shape)
                for port in ports
            ]
            for ports in (network.inputs, served.values())
        ),
    )
    if not network.batching.has_axis:
        # The preprocessing's batch of one loses its axis.
        entry = config.input[network.inputs.index(image)]
        entry.reshape.shape.extend(image.shape)
        entry.dims.insert(0, 1)
    config.backend = "tensorrt" if is_plan(network.path) else "onnxruntime"
    _add_network_instances(config, spec, network)
    if merges:
        configs.merge_requests(config, spec.serving.queue_delay_microseconds)

    if (
        config.backend == "onnxruntime"
        and configs.runs_on_gpu(config)
        and meets_unwarmed_shapes(config, spec)
    ):
        # cuDNN's heuristic, in place of timing every algorithm while a request waits.
        config.parameters["cudnn_conv_algo_search"].string_value = "1"
    if file and file.ultralytics:
        # Ultralytics' own client reads its class names from here.
        config.parameters["metadata"].string_value = repr(file.metadata)
    takes = {
        port.name: prepared[tensors.PIXELS if port == image else port.name]
        for port in network.inputs
    }
    warmup = add_network_warmup(config, spec, network, takes) if spec.serving.warmup else {}
    first_axis = network.batching.exact or -1
    batched = network.batch_axis and all(
        len(port.shape) > 1 and (port.shape[0] == first_axis or not offered)
        for port in served.values()
    )
    taken = {_CHECKED_IMAGE, *prepared, tensors.LANE, *by_name(signatures.preprocess_inputs(spec))}
    gives = {
        port.name: Signature(
            f"model_{name}" if name in taken else name,
            port.dtype,
            port.shape[1:] if batched else port.shape,
        )
        for name, port in served.items()
    }
    return Step(
        config,
        takes,
        gives,
        lambda: {f"1/{name}": data for name, data in (file.files if file else {}).items()} | warmup,
        lambda host: session_run(file and file.session),
        most,
        [tensor.name for tensor in (*gives.values(), *_placement(spec))],
        batched,
    )


def _postprocess(spec: Spec, network: Network, before: Step, cut: Sequence[Step]) -> Step:
    kind, placement = kind_of(spec), _placement(spec)
    roles = {port.name: name for name, port in decoded_outputs(network).items()}
    raw = {roles.get(own, f"other_{own}"): tensor for own, tensor in before.gives.items()}
    for step in cut:
        raw |= step.gives
    optional_mask = [replace(tensor, optional=tensor.name == tensors.MASK) for tensor in placement]
    takes = raw | by_name([*optional_mask, *kind.inputs()])
    # Triton drops a step none of whose outputs is asked for, then every step that fed it, even
    # one whose output was asked for, and deadlocks. So all outputs pass through this last one.
    forwarded = (raw if network.keep_outputs else {}) | by_name(placement)
    gives = by_name(kind.outputs(network)) | {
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
        Postprocess(reader_of(network)),
        whole(takes),
        whole(gives),
        spec.serving.max_batch_size if before.batched else 0,
        _light_instances(spec),
    )
    batched = before.batched or not network.keep_outputs
    return replace(
        step,
        takes=takes,
        gives=gives if batched else whole(gives),
        batch_size=spec.serving.max_batch_size,
        batched=batched,
    )
