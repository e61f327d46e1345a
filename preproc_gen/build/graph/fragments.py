"""This module writes normalising and the score prefilter as fragments of an ONNX graph.

A detector outputs a table with thousands of candidate boxes. The score prefilter drops those that
score too low, before the table is copied to the decoder.

A fragment is fused into a network, or runs as a step of its own. It is written in opset 11, which
ONNX's converter can take to any later opset.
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
# The prefilter's outputs: the candidates that it keeps, and their indices in the whole table.
TABLE = f"{NETWORK}predictions"
ROWS = f"{NETWORK}rows"

# The score prefilter, in ONNX's text syntax. There, # begins a comment, and Cast's types 1 and 7
# are float32 and int64. `score_prefilter` fills in the braces, and defines the constants.
#
# It keeps every candidate that may pass the threshold, in the original order. The images of a batch
# must keep equally many, so candidates that do not pass make up the difference. The decoder applies
# the threshold again, and so finds exactly what it would have found in the whole table.
_PREFILTER = """
    # Compute `bounds`, an upper bound on each candidate's squared score. See `_score_bounds`.
    squares = Mul({values}, {values})
    table_shape = Shape(predictions)
    column_count = Gather(table_shape, column_axis)
    last = Cast <to = 1> (column_count)
    columns = Range(zero, last, one)
    {bounds}

    # Asking "not below the threshold" also keeps a NaN, which the decoder then reports.
    lowest = Mul(score_threshold, margin)
    lowest_square = Mul(lowest, lowest)
    is_low = Less(bounds, lowest_square)
    may_pass = Not(is_low)
    passing = Cast <to = 1> (may_pass)

    # Keep as many candidates as the image with the most has, and at least one.
    counts = ReduceSum <axes = [1], keepdims = 0> (passing)
    largest_count = ReduceMax <keepdims = 1> (counts)
    kept_float = Max(largest_count, one)
    kept_count = Cast <to = 7> (kept_float)

    # Rank the passing candidates first, and earlier ones higher. No two ranks are equal, because
    # CUDA's TopK does not keep ties in order.
    passing_shape = Shape(passing)
    candidate_count = Gather(passing_shape, index_1)
    total = Cast <to = 1> (candidate_count)
    order = Range(zero, total, one)
    bonus = Mul(passing, total)
    ranks = Sub(bonus, order)
    best_ranks, {rows} = TopK <axis = 1> (ranks, kept_count)

    # Gather every column of those candidates.
    row_indices = Unsqueeze <axes = [{column_axis}]> ({rows})
    columns_only = Mul(table_shape, is_column_axis)
    index_shape = Add(columns_only, is_other_axis)
    indices = Expand(row_indices, index_shape)
    {table} = GatherElements <axis = {candidate_axis}> (predictions, indices)
"""


@dataclass(frozen=True)
class Fragment:
    """Holds ONNX nodes in text form, with their inputs, outputs and constants."""

    # These shapes include the batch axis.
    inputs: list[Signature]
    outputs: list[Signature]
    nodes: str
    constants: Mapping[str, object]

    def model(self) -> "ModelProto":
        """Return the fragment as a complete ONNX model."""
        from onnx import ValueInfoProto, helper, numpy_helper, parser

        def declare(tensor: Signature) -> ValueInfoProto:
            element_type = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
            shape = [None if length == -1 else length for length in tensor.dims]
            return helper.make_tensor_value_info(tensor.name, element_type, shape)

        model = parser.parse_model(
            f'<ir_version: 7, opset_import: ["" : {OPSET}]> step () => () {{}}'
        )
        # The constants are nodes, because in the oldest files every initializer must be an input.
        for name, value in self.constants.items():
            constant = numpy_helper.from_array(np.asarray(value))
            model.graph.node.append(helper.make_node("Constant", [], [name], value=constant))
        model.graph.node.extend(parser.parse_graph(f"step () => () {{ {self.nodes} }}").node)
        model.graph.input.extend(map(declare, self.inputs))
        model.graph.output.extend(map(declare, self.outputs))
        return model


def normalize_fragment(
    spec: Spec, batch: tuple[int, ...], may_dequantize: bool = False
) -> Fragment:
    """Return the fragment that turns the uint8 canvas into the network's tensor.

    `batch` holds the length of the batch axis, or is empty if there is no such axis.
    `may_dequantize` allows the operator DequantizeLinear, which casts and scales in one pass.
    """
    tensor = spec.tensor
    channels_first = tensor.layout == "chw"
    shift = np.multiply(spec.mean, tensor.divide_by, dtype=np.float32)
    scale = np.multiply(spec.std, tensor.divide_by, dtype=np.float32)
    per_channel_shape = (-1, 1, 1) if channels_first else (-1,)
    uses_tensorrt = bool(spec.model and spec.model.accelerator)
    only_scales = not shift.any() and len(set(scale)) == 1 and scale[0] != 1

    # Each operator is a pass over megabytes, so one that would change nothing is left out.
    # In an operator's text, {} stands for the output of the operator before it.
    constants: dict[str, object] = {}
    if may_dequantize and only_scales and not uses_tensorrt:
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
    """Return the fragment that drops a detector's low-scoring candidates, where that is possible.

    It needs one table with a candidate for each anchor, whose scores are probabilities.
    """
    postprocessor, outputs = postprocessor_of(network), decoded_outputs(network)
    table = postprocessor.layout if isinstance(postprocessor, BoxPostprocessor) else None
    port = outputs.get(TABLE)
    if not isinstance(table, Table) or port is None or len(port.shape) != 3:
        return None
    if network.keep_outputs or not network.batch_axis:
        return None
    is_one_table = set(table.columns) <= {"predictions", "prototypes"}
    if not is_one_table or not table.nms or table.activation != "none":
        return None
    # A segmentation model's table has one mask coefficient for each of its prototype masks.
    prototypes = outputs.get(f"{NETWORK}prototypes")
    coefficient_count = prototypes.shape[1] if prototypes else 0
    if coefficient_count == -1:
        return None

    candidate_axis, column_axis = (2, 1) if table.transposed else (1, 2)
    bound_nodes, constants = _score_bounds(table, coefficient_count)
    nodes = _PREFILTER.format(
        bounds=bound_nodes,
        values="predictions" if port.dtype == "float32" else "values",
        rows=ROWS,
        table=TABLE,
        candidate_axis=candidate_axis,
        column_axis=column_axis,
    )
    if port.dtype != "float32":
        nodes = f"values = Cast <to = {_FLOAT32}> (predictions) {nodes}"
    constants |= {
        # The filter stays below the threshold by far more than any rounding error.
        "margin": np.float32(0.99),
        "zero": np.float32(0),
        "one": np.float32(1),
        "index_1": np.int64(1),
        "column_axis": np.int64(column_axis),
        "is_column_axis": (np.arange(3) == column_axis).astype(np.int64),
        "is_other_axis": (np.arange(3) != column_axis).astype(np.int64),
    }
    batch_length = port.shape[0]
    kept_shape = list(port.shape)
    kept_shape[candidate_axis] = -1
    return Fragment(
        inputs=[
            Signature("predictions", port.dtype, port.shape),
            Signature(tensors.SCORE_THRESHOLD, "float32", (batch_length, 1)),
        ],
        outputs=[
            Signature(TABLE, port.dtype, tuple(kept_shape)),
            Signature(ROWS, "int64", (batch_length, -1)),
        ],
        nodes=nodes,
        constants=constants,
    )


def _score_bounds(table: Table, coefficient_count: int) -> tuple[str, dict[str, object]]:
    """Return the nodes and constants that compute an upper bound on each candidate's squared score.

    A candidate's score is the product of its `score` columns and its best class. The sum of the
    squares of all its classes is at least the square of the best. That sum is a matrix product,
    which is several times as fast as a maximum, and which is NaN if any column is NaN.

    The nodes read `squares`, `columns` (the numbers 0, 1, 2 and so on) and `last` (the number of
    columns) from `_PREFILTER`, and write `bounds`.
    """
    fields = table.columns["predictions"]
    field_widths = {
        "keypoints": table.keypoints[0] * table.keypoints[1],
        "coefficients": coefficient_count,
    }
    widths = [field_widths.get(field, 1) for field in fields]
    classes_index = fields.index("classes") if "classes" in fields else len(fields)
    nodes: list[str] = []
    constants: dict[str, object] = {}

    def add_first_column(name: str, field_index: int) -> None:
        """Add a node that gives the index of a field's first column. A field may have several."""
        # The number of classes may be dynamic, so a field after them is counted from the end.
        if field_index > classes_index:
            constants[f"{name}_offset"] = np.float32(sum(widths[field_index:]))
            nodes.append(f"{name} = Sub(last, {name}_offset)")
        else:
            constants[f"{name}_offset"] = np.float32(sum(widths[:field_index]))
            nodes.append(f"{name} = Add(zero, {name}_offset)")

    squares, product = "squares", "one"
    if not table.transposed:
        # The MatMul below is far faster with its row of weights on the left, which needs this
        # layout. ONNX Runtime folds the Transpose into the MatMul.
        nodes.append("by_column = Transpose <perm = [0, 2, 1]> (squares)")
        squares = "by_column"
    for index, field in enumerate(fields):
        if field not in ("score", "classes"):
            continue
        add_first_column(f"start{index}", index)
        add_first_column(f"end{index}", index + 1)
        # Multiplying by a row that is 1 on this field's columns sums those columns.
        nodes += [
            f"before{index} = Less(columns, start{index})",
            f"until{index} = Less(columns, end{index})",
            f"within{index} = Xor(before{index}, until{index})",
            f"weights{index} = Cast <to = {_FLOAT32}> (within{index})",
            f"row{index} = Unsqueeze <axes = [0]> (weights{index})",
            f"summed{index} = MatMul(row{index}, {squares})",
            f"sums{index} = Squeeze <axes = [1]> (summed{index})",
            f"product{index} = Mul({product}, sums{index})",
        ]
        product = f"product{index}"
    nodes.append(f"bounds = Identity({product})")
    return "\n".join(nodes), constants
