"""The tensors of the preprocessing: the one source of their types and shapes."""

from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec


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
    for port in spec.model.second_inputs if spec.model else ():
        shape = port.shape[1:]
        if -1 in shape:
            shape = spec.canvas if port.name == tensors.PIXEL_MASK else (2,)
        outputs.append(Signature(port.name, port.dtype, shape))
    return outputs


def uint8_canvas(spec: Spec) -> Signature:
    return Signature(tensors.UINT8_CANVAS, "uint8", (*spec.extent, spec.tensor_channels))


def engine_outputs(spec: Spec) -> list[Signature]:
    """What the steps after the engine get from it."""
    pixels, *others = preprocess_outputs(spec)
    return [uint8_canvas(spec) if spec.normalizes_later else pixels, *others]
