"""This module defines the type and the shape of every tensor of the preprocessing."""

from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec


def preprocess_inputs(spec: Spec) -> list[Signature]:
    """Return the image input, and any options that each request carries."""
    if spec.input == "encoded":
        inputs = [Signature(tensors.IMAGE, "uint8", (-1,))]
    else:
        dynamic_sides = (-1,) * spec.axes
        inputs = [
            Signature(tensors.IMAGE, spec.input_dtype, (*dynamic_sides, spec.source_channels))
        ]
    if "fill" in spec.per_request:
        dtype = "float32" if spec.pad.after_normalize else spec.input_dtype
        inputs.append(Signature(tensors.FILL, dtype, (spec.tensor_channels,)))
    if "size" in spec.per_request:
        inputs.append(Signature(tensors.SIZE, "int32", (2,)))
    return inputs


def preprocess_outputs(spec: Spec) -> list[Signature]:
    """Return the outputs: `pixels`, `geometry`, any mask, and the network's other inputs.

    The DALI graph has the same order, because the DALI backend binds outputs by their position.
    """
    dims = list(spec.extent)
    dims.insert(tensors.channel_axis(spec.tensor.layout, spec.axes), spec.tensor_channels)
    outputs = [
        Signature(tensors.PIXELS, spec.tensor.dtype, tuple(dims)),
        Signature(tensors.GEOMETRY, "int32", (_geometry_length(spec),)),
    ]
    if spec.tensor.mask:
        outputs.append(Signature(tensors.MASK, "uint8", spec.extent))
    second_inputs = spec.model.second_inputs if spec.model else []
    for port in second_inputs:
        shape = port.shape[1:]
        if -1 in shape:
            # Apart from the mask, each of these inputs has one number for each of the two sides.
            shape = spec.canvas if port.name == tensors.PIXEL_MASK else (2,)
        outputs.append(Signature(port.name, port.dtype, shape))
    return outputs


def uint8_canvas(spec: Spec) -> Signature:
    """Return the signature of the padded image before it is normalised."""
    return Signature(tensors.UINT8_CANVAS, "uint8", (*spec.extent, spec.tensor_channels))


def engine_outputs(spec: Spec) -> list[Signature]:
    """Return the tensors that the engine hands to the next step."""
    outputs = preprocess_outputs(spec)
    if spec.normalizes_later:
        outputs[0] = uint8_canvas(spec)
    return outputs


def _geometry_length(spec: Spec) -> int:
    """Return the length of `geometry`, the tensor that says where the image lies on the canvas.

    Eight numbers place the image. A depth axis adds four, and `pad.to_square` adds six.
    """
    if spec.axes == 3:
        return 12
    return 14 if spec.pad.to_square else 8
