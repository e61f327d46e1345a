"""Normalising and the candidate cut in ONNX, as steps of their own or to fuse into a network.

They are written in opset 11, from which ONNX's converter takes them to any later one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from preproc_gen.models.result_kinds.kind import postprocessor_of
from preproc_gen.models.result_kinds.registry import decoded_outputs
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.postprocess import NETWORK
from preproc_gen.runtime.postprocessors.boxes import BoxPostprocessor
from preproc_gen.runtime.postprocessors.table import Table
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 11
# ONNX's numbers for these types.
_FLOAT32, _FLOAT16 = 1, 10
TABLE, ROWS = f"{NETWORK}predictions", f"{NETWORK}rows"

# Every row that may pass is kept, in its order, and the rest of the batch's longest list is made up
# of rows that do not. So the decoder, which applies the threshold again, finds just what it would
# have found. A row with NaN is kept too, for the decoder to refuse. No two rows have one rank,
# since CUDA's TopK does not keep ties in order.
_CANDIDATES = """
    squares = Mul({values}, {values})
    whole = Shape(predictions)
    column_count = Gather(whole, across)
    last = Cast <to = 1> (column_count)
    columns = Range(zero, last, one)
    {bounds}
    lowest = Mul(score_threshold, slack)
    lowest_square = Mul(lowest, lowest)
    low = Less(bounds, lowest_square)
    wanted = Not(low)
    passing = Cast <to = 1> (wanted)
    counts = ReduceSum <axes = [1], keepdims = 0> (passing)
    most = ReduceMax <keepdims = 1> (counts)
    some = Max(most, one)
    count = Cast <to = 7> (some)
    both = Shape(passing)
    length = Gather(both, index_1)
    total = Cast <to = 1> (length)
    order = Range(zero, total, one)
    lead = Mul(passing, total)
    ranks = Sub(lead, order)
    best_ranks, {rows} = TopK <axis = 1> (ranks, count)
    places = Unsqueeze <axes = [{across}]> ({rows})
    width = Mul(whole, only_across)
    spread = Add(width, not_across)
    everywhere = Expand(places, spread)
    {table} = GatherElements <axis = {along}> (predictions, everywhere)
"""


@dataclass(frozen=True)
class Fragment:
    # With the batch axis.
    inputs: list[Signature]
    outputs: list[Signature]
    nodes: str
    constants: Mapping[str, object]

    def model(self) -> "ModelProto":
        from onnx import helper, numpy_helper, parser

        header = f'<ir_version: 7, opset_import: ["" : {OPSET}]>'
        nodes = parser.parse_graph(f"step () => () {{ {self.nodes} }}").node
        model = parser.parse_model(f"{header} step () => () {{}}")
        # Nodes, since the oldest files may have no initializer that is not an input.
        for name, value in self.constants.items():
            tensor = numpy_helper.from_array(np.asarray(value))
            model.graph.node.append(helper.make_node("Constant", [], [name], value=tensor))
        model.graph.node.extend(nodes)
        for side, declared in (
            (self.inputs, model.graph.input),
            (self.outputs, model.graph.output),
        ):
            for each in side:
                kind = helper.np_dtype_to_tensor_dtype(np.dtype(each.dtype))
                shape = [None if length == -1 else length for length in each.dims]
                declared.append(helper.make_tensor_value_info(each.name, kind, shape))
        return model


def normalizing(spec: Spec, batch: tuple[int, ...], may_dequantize: bool = False) -> Fragment:
    """Return the fragment that turns the uint8 canvas into the network's tensor.

    `batch` holds the length of the batch axis, or is empty if there is no such axis.
    """
    tensor = spec.tensor
    channels_first = tensor.layout == "chw"
    shift = np.multiply(spec.mean, tensor.divide_by, dtype=np.float32)
    scale = np.multiply(spec.std, tensor.divide_by, dtype=np.float32)
    per_channel_shape = (-1, 1, 1) if channels_first else (-1,)
    uses_tensorrt = bool(spec.model and spec.model.accelerator)
    only_scales = not shift.any() and len(set(scale)) == 1 and scale[0] != 1

    # Each operator is a pass over megabytes, so one that would change nothing is left out.
    # In each, {} stands for the output of the one before.
    constants: dict[str, object] = {}
    if may_dequantize and only_scales and not uses_tensorrt:
        # This casts and scales in one pass.
        operators = ["DequantizeLinear({}, step)"]
        constants["step"] = np.float32(1 / scale[0])
    else:
        operators = [f"Cast <to = {_FLOAT32}> ({{}})"]
        if shift.any():
            operators.append("Sub({}, shift)")
            constants["shift"] = shift.reshape(per_channel_shape)
        if (scale != 1).any():
            operators.append("Div({}, scale)")
            constants["scale"] = scale.reshape(per_channel_shape)
    if channels_first:
        # Bytes are cheaper to transpose than floats, but TensorRT allows only a Cast on uint8.
        order = [0, 3, 1, 2] if batch else [2, 0, 1]
        operators.insert(1 if uses_tensorrt else 0, f"Transpose <perm = {order}> ({{}})")
    if tensor.dtype == "float16":
        operators.append(f"Cast <to = {_FLOAT16}> ({{}})")

    nodes, previous = [], tensors.UINT8_CANVAS
    for number, operator in enumerate(operators, start=1):
        output = tensors.PIXELS if number == len(operators) else f"normalizing{number}"
        nodes.append(f"{output} = {operator.format(previous)}")
        previous = output
    canvas, pixels = signatures.uint8_canvas(spec), signatures.preprocess_outputs(spec)[0]
    return Fragment(
        inputs=[replace(canvas, dims=(*batch, *canvas.dims))],
        outputs=[replace(pixels, dims=(*batch, *pixels.dims))],
        nodes="\n".join(nodes),
        constants=constants,
    )


def score_prefilter(network: Network) -> Fragment | None:
    """For a table of every anchor, which still needs NMS."""
    postprocessor, outputs = postprocessor_of(network), decoded_outputs(network)
    table, port = (
        postprocessor.layout if isinstance(postprocessor, BoxPostprocessor) else None,
        outputs.get(TABLE),
    )
    if not isinstance(table, Table) or not port or len(port.shape) != 3:
        return None
    masks = outputs.get(f"{NETWORK}prototypes")
    coefficients = masks.shape[1] if masks else 0
    is_plain = table.nms and table.activation == "none" and coefficients != -1
    is_whole = network.keep_outputs or not network.batch_axis
    if is_whole or not is_plain or set(table.columns) - {"predictions", "prototypes"}:
        return None

    along, across = (2, 1) if table.transposed else (1, 2)
    values = "predictions" if port.dtype == "float32" else "values"
    bounds, constants = _bounds(table, coefficients)
    nodes = _CANDIDATES.format(
        bounds=bounds, values=values, rows=ROWS, table=TABLE, along=along, across=across
    )
    if port.dtype != "float32":
        nodes = f"values = Cast <to = 1> (predictions) {nodes}"
    constants |= {
        # Under the threshold by far more than any rounding.
        "slack": np.float32(0.99),
        "zero": np.float32(0),
        "one": np.float32(1),
        "index_1": np.int64(1),
        "across": np.int64(across),
        "only_across": (np.arange(3) == across).astype(np.int64),
        "not_across": (np.arange(3) != across).astype(np.int64),
    }
    batch = port.shape[0]
    kept = tuple(-1 if axis == along else length for axis, length in enumerate(port.shape))
    return Fragment(
        [
            Signature("predictions", port.dtype, port.shape),
            Signature(tensors.SCORE_THRESHOLD, "float32", (batch, 1)),
        ],
        [Signature(TABLE, port.dtype, kept), Signature(ROWS, "int64", (batch, -1))],
        nodes,
        constants,
    )


def _bounds(table: Table, coefficients: int) -> tuple[str, dict[str, object]]:
    """Nodes for a bound on the square of each row's best score.

    That score is the product of its `score` columns and its best class. The sum of the classes'
    squares stands in for the best one's: a matrix product is several times as fast as a maximum,
    and passes on a NaN in any column.
    """
    words = table.columns["predictions"]
    sizes = {"keypoints": table.keypoints[0] * table.keypoints[1], "coefficients": coefficients}
    widths = [sizes.get(word, 1) for word in words]
    # The number of classes may be open, so what follows them is counted from the end.
    opening = words.index("classes") if "classes" in words else len(words)
    lines, constants, product = [], dict[str, object](), "one"

    if not table.transposed:
        # ONNX Runtime folds this into the product, which is far faster with a row on the left.
        lines.append("by_column = Transpose <perm = [0, 2, 1]> (squares)")

    def edge(name: str, index: int) -> str:
        is_from_end = index > opening
        constants[f"{name}_by"] = np.float32(sum(widths[index:] if is_from_end else widths[:index]))
        return f"{name} = {'Sub(last, ' if is_from_end else 'Add(zero, '}{name}_by)"

    for at in (index for index, word in enumerate(words) if word in ("score", "classes")):
        lines += [
            edge(f"start{at}", at),
            edge(f"end{at}", at + 1),
            f"before{at} = Less(columns, start{at})",
            f"until{at} = Less(columns, end{at})",
            f"within{at} = Xor(before{at}, until{at})",
            f"weights{at} = Cast <to = 1> (within{at})",
            f"row{at} = Unsqueeze <axes = [0]> (weights{at})",
            f"summed{at} = MatMul(row{at}, {'squares' if table.transposed else 'by_column'})",
            f"sums{at} = Squeeze <axes = [1]> (summed{at})",
            f"product{at} = Mul({product}, sums{at})",
        ]
        product = f"product{at}"
    return "\n".join([*lines, f"bounds = Identity({product})"]), constants
