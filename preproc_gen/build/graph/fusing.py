"""This module fuses normalising and the score prefilter into a network's ONNX graph.

A fused network takes the uint8 canvas, which is a quarter of the size of the float tensor. A fused
detector also returns only the candidates that can pass the score threshold. So Triton copies far
less between the steps of an ensemble.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from preproc_gen.build.graph.cuda_placement import opset_of
from preproc_gen.build.graph.fragments import (
    OPSET,
    ROWS,
    TABLE,
    Fragment,
    normalize_fragment,
    score_prefilter,
)
from preproc_gen.models.result_kinds.registry import decoded_outputs
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network, Port

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, ValueInfoProto

# The added tensors get this prefix, so that their names differ from all of the network's.
_ADDED_PREFIX = "preproc_gen/"


@dataclass(frozen=True)
class Fusion:
    """Holds the fragments that go in front of a network and behind it."""

    # The fragment that normalises, if it is fused.
    front: Fragment | None
    # The score prefilter, if it is fused.
    back: Fragment | None


def fusion_of(spec: Spec, network: Network) -> Fusion:
    """Return what is fused into the network. Both parts are None if it is not fused."""
    if not network.fuse:
        return Fusion(None, None)
    front = back = None
    if spec.normalizes_later:
        batch_shape = network.image_input.shape[:1] if network.batching.has_axis else ()
        front = normalize_fragment(spec, batch_shape)
    # The prefilter's output has a size that depends on the data, so it stays outside TensorRT.
    if spec.decoder and network.prefilter is not False and not network.accelerator:
        back = score_prefilter(network)
    return Fusion(front, back)


def served_network(spec: Spec, network: Network) -> Network:
    """Return the network with the inputs and outputs that NAME_model has after fusing."""
    fusion = fusion_of(spec, network)
    inputs, outputs = list(network.inputs), list(network.outputs)
    if fusion.front:
        image_index = inputs.index(network.image_input)
        inputs[image_index] = _as_port(fusion.front.inputs[0], tensors.UINT8_CANVAS)
    if fusion.back:
        _predictions, threshold = fusion.back.inputs
        inputs.append(_as_port(threshold, tensors.CUT_THRESHOLD))
        outputs.remove(decoded_outputs(network)[TABLE])
        outputs += [_as_port(tensor, tensor.name) for tensor in fusion.back.outputs]
    return network.model_copy(update={"inputs": tuple(inputs), "outputs": tuple(outputs)})


def _as_port(tensor: Signature, name: str) -> Port:
    return Port.model_validate({"name": name, "dtype": tensor.dtype, "shape": tensor.dims})


def fuse_model(spec: Spec, network: Network, model: "ModelProto") -> "ModelProto":
    """Add the fragments to the model, which may be changed in place, and return the result."""
    from onnx.version_converter import convert_version

    if opset_of(model) < OPSET:
        model = convert_version(model, OPSET)
    graph, opset, fusion = model.graph, opset_of(model), fusion_of(spec, network)
    network_nodes = list(graph.node)
    # ONNX lists nodes in the order of execution, so the network's go between the two fragments.
    del graph.node[:]

    if fusion.front:
        # In a quantised model, ONNX Runtime would merge our DequantizeLinear with the model's.
        is_quantized = any(
            "Quantize" in node.op_type or "Integer" in node.op_type for node in network_nodes
        )
        batch_shape = fusion.front.inputs[0].dims[:-3]
        front = normalize_fragment(spec, batch_shape, may_dequantize=not is_quantized)
        image_name = network.image_input.name
        names = {tensors.UINT8_CANVAS: tensors.UINT8_CANVAS, tensors.PIXELS: image_name}
        added = _add_fragment(graph, opset, front, names)
        image_input = next(tensor for tensor in graph.input if tensor.name == image_name)
        _copy_sides(image_input, added.input[0], spec.tensor.layout)
        image_input.CopyFrom(added.input[0])

    graph.node.extend(network_nodes)

    if fusion.back:
        table_name = decoded_outputs(network)[TABLE].name
        names = {
            "predictions": table_name,
            tensors.SCORE_THRESHOLD: tensors.CUT_THRESHOLD,
            TABLE: TABLE,
            ROWS: ROWS,
        }
        added = _add_fragment(graph, opset, fusion.back, names)
        _predictions, threshold = added.input
        graph.input.append(threshold)
        graph.output.remove(next(tensor for tensor in graph.output if tensor.name == table_name))
        graph.output.extend(added.output)
    return model


def _copy_sides(original: "ValueInfoProto", canvas: "ValueInfoProto", layout: str) -> None:
    """Give the canvas the original input's height and width, so that dynamic sides stay dynamic.

    With fixed sides, ONNX Runtime would infer other shapes for the outputs than the config has.
    """
    original_dims = original.type.tensor_type.shape.dim
    canvas_dims = canvas.type.tensor_type.shape.dim
    original_sides = original_dims[-2:] if layout == "chw" else original_dims[-3:-1]
    for original_side, canvas_side in zip(original_sides, canvas_dims[-3:-1], strict=False):
        canvas_side.CopyFrom(original_side)


def _add_fragment(
    graph: "GraphProto", opset: int, fragment: Fragment, names: dict[str, str]
) -> "GraphProto":
    """Append a fragment's nodes to the graph, with its inputs and outputs renamed by `names`.

    Returns the renamed fragment, whose inputs and outputs the caller still has to declare.
    """
    from onnx.version_converter import convert_version

    added = convert_version(fragment.model(), opset).graph
    for tensor in (*added.input, *added.output):
        tensor.name = names[tensor.name]
    for constant in added.initializer:
        constant.name = _ADDED_PREFIX + constant.name
    for node in added.node:
        node.input[:] = [names.get(name, _ADDED_PREFIX + name) for name in node.input]
        node.output[:] = [names.get(name, _ADDED_PREFIX + name) for name in node.output]
    graph.node.extend(added.node)
    graph.initializer.extend(added.initializer)
    return added
