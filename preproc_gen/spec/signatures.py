"""The tensors of the preprocessing and the network: the one source of their types and shapes."""

from preproc_gen import tensors
from preproc_gen.spec.model import Network, Port, Spec
from preproc_gen.tensors import Signature

GEOMETRY = Signature(tensors.GEOMETRY, "int32", (8,))


def preprocess_inputs(spec: Spec) -> list[Signature]:
    inputs = [Signature(tensors.IMAGE, "uint8", (-1, -1, 3) if spec.input == "raw" else (-1,))]
    if "fill" in spec.per_request:
        dtype = "float32" if spec.pad.after_normalize else "uint8"
        inputs.append(Signature(tensors.FILL, dtype, (3,)))
    if "size" in spec.per_request:
        inputs.append(Signature(tensors.SIZE, "int32", (2,)))
    return inputs


def preprocess_outputs(spec: Spec) -> list[Signature]:
    """In the order of the graph's outputs, which the DALI backend binds by position."""
    dims: tuple[int, ...]
    dims = (3, *spec.canvas) if spec.tensor.layout == "chw" else (*spec.canvas, 3)
    outputs = [Signature(tensors.PIXELS, spec.tensor.dtype, dims), GEOMETRY]
    if spec.tensor.mask:
        outputs.append(Signature(tensors.MASK, "uint8", spec.canvas))
    for port in second_inputs(spec.model):
        dims = port.shape[1:]
        if -1 in dims:
            dims = spec.canvas if port.name == tensors.PIXEL_MASK else (2,)
        outputs.append(Signature(port.name, port.dtype, dims))
    return outputs


def second_inputs(network: Network | None) -> list[Port]:
    return (
        [port for port in network.inputs if port.name in tensors.SECOND_INPUTS] if network else []
    )


def image_input(network: Network) -> Port:
    return next(port for port in network.inputs if port.name not in tensors.SECOND_INPUTS)


def static_batch(network: Network) -> int:
    """How many images the network must be given, or 0 if that is open."""
    shape = image_input(network).shape
    return max(shape[0], 0) if len(shape) == 4 else 1


def network_batches(network: Network) -> bool:
    """Whether Triton may own the first axis of every tensor of the network."""
    ports = (*network.inputs, *network.outputs)
    first_axes_open = all(len(port.shape) > 1 and port.shape[0] == -1 for port in ports)
    return first_axes_open and network.batch_axis and not static_batch(network)
