"""The config of each step, as Triton's own protobuf message."""

import json
from collections.abc import Iterable, Mapping

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen import tensors
from preproc_gen.network.layouts import roles
from preproc_gen.network.reading import is_plan
from preproc_gen.repository.warmup import add_warmup
from preproc_gen.spec import signatures, targets
from preproc_gen.spec.model import Network, Port, Spec
from preproc_gen.tensors import Signature

CHECKED_IMAGE = "checked_image"


def as_text(config: pb.ModelConfig) -> bytes:
    return text_format.MessageToString(config, use_short_repeated_primitives=True).encode()


def declare(
    name: str, batch_size: int, inputs: Iterable[Signature], outputs: Iterable[Signature]
) -> pb.ModelConfig:
    config = pb.ModelConfig(name=name, max_batch_size=batch_size)
    for tensor in inputs:
        config.input.add(**_fields(tensor), optional=tensor.optional)
    for tensor in outputs:
        config.output.add(**_fields(tensor))
    return config


def _fields(tensor: Signature) -> dict[str, object]:
    data_type = f"TYPE_{tensors.TRITON_TYPES[tensor.dtype]}"
    if not tensor.dims:
        # Triton's way of writing a scalar.
        return {"name": tensor.name, "data_type": data_type, "dims": [1], "reshape": {}}
    return {"name": tensor.name, "data_type": data_type, "dims": tensor.dims}


def _place(config: pb.ModelConfig, device: str, count: int | None) -> None:
    config.instance_group.add(kind=f"KIND_{device.upper()}", count=count)


def _merge_requests(config: pb.ModelConfig, spec: Spec) -> None:
    config.dynamic_batching.max_queue_delay_microseconds = spec.serving.queue_delay_microseconds
    config.dynamic_batching.SetInParent()


def preprocess(spec: Spec) -> pb.ModelConfig:
    serving = spec.serving
    # With varying shapes, only batches that Triton merges from single images are safe.
    single = -1 in spec.canvas and not serving.dynamic_batching
    config = declare(
        tensors.preprocess_model(spec.name),
        1 if single else serving.max_batch_size,
        signatures.preprocess_inputs(spec),
        signatures.preprocess_outputs(spec),
    )
    config.backend = "dali"
    config.input[0].allow_ragged_batch = True
    _place(config, serving.device, serving.instances)
    if serving.dynamic_batching:
        _merge_requests(config, spec)
    else:
        # The backend turns dynamic batching on by itself, and without an NVIDIA driver it
        # fails every merged batch. This keeps requests apart.
        config.dynamic_batching.preferred_batch_size.append(1)
    config.parameters["num_threads"].string_value = str(serving.threads)
    config.parameters[tensors.DALI_PARAMETER].string_value = targets.dali_version(serving.triton)
    if serving.warmup:
        add_warmup(config, spec)
    return config


def guard(spec: Spec) -> pb.ModelConfig:
    image, *others = signatures.preprocess_inputs(spec)
    config = declare(
        tensors.guard_model(spec.name),
        spec.serving.max_batch_size,
        [image, *(tensor for tensor in others if tensor.name == tensors.SIZE)],
        [Signature(CHECKED_IMAGE, image.dtype, image.dims)],
    )
    settings = {
        "max_pixels": spec.limits.pixels,
        "max_bytes": spec.limits.bytes,
        "max_size": spec.limits.request_size,
        "upright": spec.decode.exif_orientation,
    }
    return _in_python(config, settings)


def _in_python(config: pb.ModelConfig, settings: Mapping[str, object]) -> pb.ModelConfig:
    config.backend = "python"
    _place(config, "cpu", 2)
    config.parameters["settings"].string_value = json.dumps(settings)
    return config


def decoded_outputs(network: Network) -> dict[str, Port]:
    """The network's outputs that its decoder reads, by their names in NAME_postprocess."""
    found = roles(str(network.decoder), network.outputs) or {}
    return {f"network_{role}": port for role, port in found.items()}


def network(spec: Spec, model: Network) -> pb.ModelConfig:
    # A static batch axis stays part of the shape: relabelled, a model may fold a batch into one.
    batches = signatures.network_batches(model)
    outputs = decoded_outputs(model).values() if spec.decoder else model.outputs
    config = declare(
        tensors.network_model(spec.name),
        spec.serving.max_batch_size if batches else 0,
        [Signature(port.name, port.dtype, port.shape[batches:]) for port in model.inputs],
        [Signature(port.name, port.dtype, port.shape[batches:]) for port in outputs],
    )
    config.backend = "tensorrt" if is_plan(model.path) else "onnxruntime"
    _place(config, "gpu" if is_plan(model.path) else spec.serving.device, 1)
    if batches:
        _merge_requests(config, spec)
    return config


def postprocess(spec: Spec, model: Network) -> pb.ModelConfig:
    read = [
        Signature(name, port.dtype, port.shape[1:]) for name, port in decoded_outputs(model).items()
    ]
    config = declare(
        tensors.postprocess_model(spec.name),
        spec.serving.max_batch_size,
        [*read, signatures.GEOMETRY, *signatures.threshold_inputs(spec)],
        signatures.postprocess_outputs(spec),
    )
    unused = {"path", "inputs", "outputs"} | (set() if spec.decoder == "classifier" else {"labels"})
    return _in_python(config, model.model_dump(exclude=unused))
