"""This module defines the type and the shape of every tensor of the preprocessing."""

from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec


def preprocess_inputs(spec: Spec) -> list[Signature]:
    """Return the image input, and any options that each request carries."""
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
    """Return the outputs in the graph's order, because the DALI backend binds them by position."""
    dims = list(spec.extent)
    dims.insert(tensors.channel_axis(spec.tensor.layout, spec.axes), spec.tensor_channels)
    outputs = [
        Signature(tensors.PIXELS, spec.tensor.dtype, tuple(dims)),
        Signature(tensors.GEOMETRY, "int32", (_geometry_length(spec),)),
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
    """Return the padded image before it is normalised."""
    return Signature(tensors.UINT8_CANVAS, "uint8", (*spec.extent, spec.tensor_channels))


def engine_outputs(spec: Spec) -> list[Signature]:
    """Return the tensors that the engine hands to the next step."""
    pixels, *others = preprocess_outputs(spec)
    return [uint8_canvas(spec) if spec.normalizes_later else pixels, *others]


def _geometry_length(spec: Spec) -> int:
    """Return 8 for the image plane, plus 4 for a depth axis or 6 for a fractional placement."""
    if spec.axes == 3:
        return 12
    return 14 if spec.pad.to_square else 8
