"""The steps of a spec, in order."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.resources import files

from preproc_gen import configs, tensors
from preproc_gen.engines.registry import engine_for
from preproc_gen.heads.registry import head_of, served_outputs
from preproc_gen.network import NetworkFile, is_plan
from preproc_gen.pipeline.step import Step, by_name, python_config, python_files
from preproc_gen.spec import signatures
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Network, Spec
from preproc_gen.tensors import Signature

_CHECKED_IMAGE = "checked_image"


def ensembles_of(spec: Spec, file: NetworkFile | None = None) -> dict[str, list[Step]]:
    """The steps of each ensemble, by its name. They share all but the first."""
    steps = [_preprocess(spec)]
    if spec.model:
        steps.append(_network(spec, spec.model, file))
        if spec.decoder:
            steps.append(_postprocess(spec, spec.model, steps[-1]))
    image = signatures.preprocess_inputs(spec)[0]
    ensembles = {
        spec.name: [_guard(spec, spec.name, image), *steps] if spec.serving.guard else steps
    }
    if spec.serving.base64:
        name = tensors.base64_ensemble(spec.name)
        ensembles[name] = [_guard(spec, name, Signature(image.name, "object", (1,))), *steps]
    return ensembles


def _guard(spec: Spec, ensemble: str, upload: Signature) -> Step:
    image, *others = signatures.preprocess_inputs(spec)
    takes = by_name([upload, *(tensor for tensor in others if tensor.name == tensors.SIZE)])
    gives, batch_size = {_CHECKED_IMAGE: image}, spec.serving.max_batch_size
    settings = asdict(upload_limits(spec))
    config = python_config(tensors.guard_model(ensemble), batch_size, takes, gives, settings)

    def code() -> dict[str, bytes]:
        headers = (files("preproc_gen") / "headers.py").read_bytes()
        return python_files("model_repo_templates.guard") | {"1/headers.py": headers}

    return Step(config, takes, gives, code, batch_size)


def _preprocess(spec: Spec) -> Step:
    engine, gives = engine_for(spec), by_name(signatures.preprocess_outputs(spec))
    # The DALI backend silently corrupts a reply whose samples differ in shape.
    batch_size = 1 if -1 in spec.canvas else spec.serving.max_batch_size
    takes = by_name(signatures.preprocess_inputs(spec))
    return Step(engine.config(spec), takes, gives, lambda: engine.files(spec), batch_size, [*gives])


def _placement(spec: Spec) -> Sequence[Signature]:
    """What tells a client where its image lay."""
    outputs = signatures.preprocess_outputs(spec)
    return [tensor for tensor in outputs if tensor.name in (tensors.GEOMETRY, tensors.MASK)]


def _network(spec: Spec, network: Network, file: NetworkFile | None) -> Step:
    # A static batch axis stays part of the shape: relabelled, a model may fold a batch into one.
    merges = signatures.network_batches(network)
    first_dim = 1 if merges else 0
    served = served_outputs(spec)
    config = configs.declare(
        tensors.network_model(spec.name),
        spec.serving.max_batch_size if merges else 0,
        [Signature(port.name, port.dtype, port.shape[first_dim:]) for port in network.inputs],
        [Signature(port.name, port.dtype, port.shape[first_dim:]) for port in served.values()],
    )
    config.backend = "tensorrt" if is_plan(network.path) else "onnxruntime"
    configs.add_instances(config, "gpu" if is_plan(network.path) else spec.serving.device, 1)
    if merges:
        configs.merge_requests(config, spec.serving.queue_delay_microseconds)

    image, prepared = signatures.image_input(network), by_name(signatures.preprocess_outputs(spec))
    takes = {
        port.name: prepared[tensors.PIXELS if port == image else port.name]
        for port in network.inputs
    }
    batched = bool(spec.decoder) or all(
        len(port.shape) > 1 and port.shape[0] == image.shape[0] for port in served.values()
    )
    taken = {_CHECKED_IMAGE, *prepared, *by_name(signatures.preprocess_inputs(spec))}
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
        lambda: {f"1/{name}": data for name, data in (file.files if file else {}).items()},
        spec.serving.max_batch_size if merges else max(image.shape[0], 1),
        [tensor.name for tensor in (*gives.values(), *_placement(spec))],
        batched,
    )


def _postprocess(spec: Spec, network: Network, before: Step) -> Step:
    head, placement = head_of(spec), _placement(spec)
    optional_mask = [replace(tensor, optional=tensor.name == tensors.MASK) for tensor in placement]
    takes = by_name([*before.gives.values(), *optional_mask, *head.inputs()])
    # Triton drops a step none of whose outputs is asked for, then every step that fed it, even
    # one whose output was asked for, and deadlocks. So all outputs pass through this last one.
    gives = by_name(head.outputs()) | {f"forwarded_{tensor.name}": tensor for tensor in placement}
    name, batch_size = tensors.postprocess_model(spec.name), spec.serving.max_batch_size
    return Step(
        python_config(name, batch_size, takes, gives, head.settings(network)),
        takes,
        gives,
        lambda: python_files("model_repo_templates.postprocess"),
        batch_size,
        [tensor.name for tensor in gives.values()],
    )
