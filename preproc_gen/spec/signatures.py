"""The tensors of each model in a pipeline: the one source of their types and shapes."""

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


def threshold_inputs(spec: Spec) -> list[Signature]:
    if spec.decoder in tensors.WITHOUT_BOXES:
        return []
    names = (tensors.SCORE_THRESHOLD, tensors.IOU_THRESHOLD)
    return [Signature(name, "float32", (1,), optional=True) for name in names]


def postprocess_outputs(spec: Spec) -> list[Signature]:
    ranked = [
        Signature(tensors.SCORES, "float32", (-1,)),
        Signature(tensors.CLASSES, "int32", (-1,)),
    ]
    if spec.decoder == "classifier":
        return [*ranked, Signature(tensors.LABELS, "object", (-1,))]
    boxes = Signature(tensors.BOXES, "float32", (-1, 4))
    return [boxes, *ranked, Signature(tensors.COUNT, "int32", (1,))]


def network_batches(network: Network) -> bool:
    """Whether Triton may own the first axis of every tensor of the network."""
    ports = (*network.inputs, *network.outputs)
    return all(len(port.shape) > 1 and port.shape[0] == -1 for port in ports)


def request_batch_size(spec: Spec) -> int:
    """The most images that one request to the ensemble may hold."""
    if spec.model and not network_batches(spec.model):
        return max(image_input(spec.model).shape[0], 1)
    # The DALI backend silently corrupts a reply whose samples differ in shape.
    return 1 if -1 in spec.canvas else spec.serving.max_batch_size
