"""The tensors of the preprocessing and the network: the one source of their types and shapes."""

from preproc_gen import tensors
from preproc_gen.spec.model import Network, Port, Spec
from preproc_gen.tensors import Signature


def preprocess_inputs(spec: Spec) -> list[Signature]:
    image = Signature(tensors.IMAGE, "uint8", (-1,))
    if spec.input != "encoded":
        image = Signature(image.name, spec.input_dtype, (*[-1] * spec.axes, spec.source_channels))
    inputs = [image]
    if "fill" in spec.per_request:
        dtype = "float32" if spec.pad.after_normalize else spec.input_dtype
        inputs.append(Signature(tensors.FILL, dtype, (spec.tensor_channels,)))
    if "size" in spec.per_request:
        inputs.append(Signature(tensors.SIZE, "int32", (2,)))
    return inputs


def lanes(spec: Spec) -> list[Signature]:
    """How a guard keeps a large file out of the batches that Triton merges for DALI."""
    merges_files = (
        spec.engine == "dali" and spec.input == "encoded" and spec.serving.dynamic_batching
    )
    return [Signature(tensors.LANE, "uint8", (-1,))] if merges_files and spec.serving.guard else []


def engine_inputs(spec: Spec) -> list[Signature]:
    return [*preprocess_inputs(spec), *lanes(spec)]


def preprocess_outputs(spec: Spec) -> list[Signature]:
    """In the order of the graph's outputs, which the DALI backend binds by position."""
    dims = list(spec.extent)
    dims.insert(tensors.channel_axis(spec.tensor.layout, spec.axes), spec.tensor_channels)
    outputs = [
        Signature(tensors.PIXELS, spec.tensor.dtype, tuple(dims)),
        Signature(tensors.GEOMETRY, "int32", (12 if spec.axes == 3 else 8,)),
    ]
    if spec.tensor.mask:
        outputs.append(Signature(tensors.MASK, "uint8", spec.extent))
    for port in second_inputs(spec.model):
        shape = port.shape[1:]
        if -1 in shape:
            shape = spec.canvas if port.name == tensors.PIXEL_MASK else (2,)
        outputs.append(Signature(port.name, port.dtype, shape))
    return outputs


def levels(spec: Spec) -> list[Signature]:
    """The canvas before normalising, where that is left to a step beside the network."""
    beside = spec.model and spec.model.normalize_beside
    return [Signature(tensors.LEVELS, "uint8", (*spec.extent, spec.tensor_channels))] * bool(beside)


def second_inputs(network: Network | None) -> list[Port]:
    return (
        [port for port in network.inputs if port.name in tensors.SECOND_INPUTS] if network else []
    )


def image_input(network: Network) -> Port:
    return next(port for port in network.inputs if port.name not in tensors.SECOND_INPUTS)


def lacks_batch_axis(network: Network) -> bool:
    return len(image_input(network).shape) == network.input_axes + 1


def static_batch(network: Network) -> int:
    """How many images the network must be given, or 0 if that is open."""
    return 1 if lacks_batch_axis(network) else max(image_input(network).shape[0], 0)


def network_batches(network: Network) -> bool:
    """Whether Triton may own the first axis of every tensor of the network."""
    ports = (*network.inputs, *network.outputs)
    first_axes_open = all(len(port.shape) > 1 and port.shape[0] == -1 for port in ports)
    return first_axes_open and network.batch_axis and not static_batch(network)
