"""Small ONNX steps on the network's device, so that large tensors stay on it."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from preproc_gen import configs, tensors
from preproc_gen.answers.kind import decoder_of
from preproc_gen.answers.recognition.tables import TableDecoder
from preproc_gen.answers.registry import decoded_outputs
from preproc_gen.network import open_session, session_run
from preproc_gen.runtime.postprocess import NETWORK
from preproc_gen.runtime.readers.table import Table
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network
from preproc_gen.step import Step
from preproc_gen.tensors import Signature

_TABLE, _ROWS = f"{NETWORK}predictions", f"{NETWORK}rows"
_END = np.iinfo(np.int64).max

# Every row that passes is kept, in its order, and the rest of the batch's longest list is made up
# of rows that do not. So the decoder, which applies the threshold again, finds just what it would
# have found. A row with NaN is kept too, for the decoder to refuse. No two rows have one rank,
# since CUDA's TopK does not keep ties in order.
_CANDIDATES = """
    values = Cast <to = 1> (predictions)
    {scores}
    lowest = Mul(score_threshold, slack)
    high = Greater(scores, lowest)
    sums = ReduceSum <keepdims = 0> (values, across)
    broken = IsNaN(sums)
    wanted = Or(high, broken)
    passing = Cast <to = 1> (wanted)
    counts = ReduceSum <keepdims = 0> (passing, second)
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
    places = Unsqueeze({rows}, across)
    whole = Shape(predictions)
    width = Mul(whole, only_across)
    spread = Max(width, ones)
    everywhere = Expand(places, spread)
    {table} = GatherElements <axis = {along}> (predictions, everywhere)
"""


def _onnx_step(
    name: str,
    network: Step,
    takes: Mapping[str, Signature],
    gives: Mapping[str, Signature],
    graph: Callable[[], tuple[str, Mapping[str, object]]],
) -> Step:
    """Without Triton's batching, under which the backend has no optional inputs."""
    sides = [
        [replace(each, name=own, dims=(-1, *each.dims)) for own, each in side.items()]
        for side in (takes, gives)
    ]
    config = configs.declare(name, 0, *sides)
    config.backend = "onnxruntime"
    configs.add_instances(config, "gpu" if configs.runs_on_gpu(network.config) else "cpu", 1)
    config.parameters["intra_op_thread_count"].string_value = "1"

    def files() -> dict[str, bytes]:
        from onnx import helper, numpy_helper, parser

        text, constants = graph()
        model = parser.parse_model(
            f'<ir_version: 8, opset_import: ["" : 17]> step () => () {{ {text} }}'
        )
        for side, declared in zip(sides, (model.graph.input, model.graph.output), strict=True):
            for each in side:
                kind = helper.np_dtype_to_tensor_dtype(np.dtype(each.dtype))
                shape = [None if length == -1 else length for length in each.dims]
                declared.append(helper.make_tensor_value_info(each.name, kind, shape))
        for key, value in constants.items():
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), key))
        return {"1/model.onnx": model.SerializeToString()}

    return Step(
        config,
        takes,
        gives,
        files,
        lambda host: session_run(open_session(files()["1/model.onnx"], 1)),
        network.batch_size,
    )


def normalize_step(spec: Spec, network: Step) -> list[Step]:
    if not spec.normalizes_later:
        return []
    pixels, tensor = signatures.preprocess_outputs(spec)[0], spec.tensor
    first = tensor.layout == "chw"
    text = f"""
        turned = Transpose <perm = {[0, 3, 1, 2] if first else [0, 1, 2, 3]}> (levels)
        values = Cast <to = 1> (turned)
        centred = Sub(values, shift)
        scaled = Div(centred, scale)
        pixels = Cast <to = {10 if tensor.dtype == "float16" else 1}> (scaled)
    """
    constants = {
        name: np.multiply(values, tensor.divide_by, dtype="f4").reshape((-1, 1, 1) if first else -1)
        for name, values in (("shift", spec.mean), ("scale", spec.std))
    }
    name, takes = (
        tensors.normalize_model(spec.stem),
        {tensors.UINT8_CANVAS: signatures.uint8_canvas(spec)},
    )
    return [_onnx_step(name, network, takes, {pixels.name: pixels}, lambda: (text, constants))]


def candidates_step(spec: Spec, network: Network, before: Step) -> list[Step]:
    """For a table of every anchor, which still needs NMS."""
    decoder, port = decoder_of(network), decoded_outputs(network).get(_TABLE)
    if not network.prefilter or network.keep_outputs or not before.batched:
        return []
    if not port or len(port.shape) != 3 or not isinstance(decoder, TableDecoder):
        return []
    table, masks = decoder.table, decoded_outputs(network).get(f"{NETWORK}prototypes")
    coefficients = masks.shape[1] if masks else 0
    plain = table.nms and table.activation == "none" and coefficients != -1
    if not plain or set(table.columns) - {"predictions", "prototypes"}:
        return []

    given, along = before.gives[port.name], 2 if table.transposed else 1
    dims = tuple(-1 if axis == along else length for axis, length in enumerate(given.dims, 1))
    threshold = Signature(tensors.SCORE_THRESHOLD, "float32", (1,), optional=True)
    gives = {_TABLE: Signature("kept_candidates", given.dtype, dims)}
    gives[_ROWS] = Signature("kept_rows", "int64", (-1,))

    def graph() -> tuple[str, dict[str, object]]:
        scores, constants = _scores(table, coefficients, 3 - along)
        text = _CANDIDATES.format(scores=scores, rows=_ROWS, table=_TABLE, along=along)
        return text, constants | {
            threshold.name: np.array([[network.score_threshold]], "f4"),
            # Under the threshold by far more than any rounding.
            "slack": np.float32(0.999),
            "zero": np.float32(0),
            "one": np.float32(1),
            "index_1": np.int64(1),
            "ones": [1, 1, 1],
            "second": [1],
            "across": [3 - along],
            "only_across": (np.arange(3) == 3 - along).astype(np.int64),
        }

    takes = {"predictions": given, threshold.name: threshold}
    return [_onnx_step(tensors.candidates_model(spec.stem), before, takes, gives, graph)]


def _scores(table: Table, coefficients: int, axis: int) -> tuple[str, dict[str, object]]:
    """Nodes for each row's best score: the product of its `score` columns and its best class."""
    words = table.columns["predictions"]
    sizes = {"keypoints": table.keypoints[0] * table.keypoints[1], "coefficients": coefficients}
    widths = [sizes.get(word, 1) for word in words]
    # The number of classes may be open, so what follows them is counted from the end.
    opening = words.index("classes") if "classes" in words else len(words)
    lines, constants, product = [], dict[str, object](), "one"
    for index, word in enumerate(words):
        if word in ("score", "classes"):
            start = sum(widths[:index]) if index <= opening else -sum(widths[index:])
            end = start + 1 if index < opening else -sum(widths[index + 1 :]) or _END
            constants |= {f"start{index}": [start], f"end{index}": [end]}
            lines += [
                f"part{index} = Slice(values, start{index}, end{index}, across)",
                f"best{index} = ReduceMax <axes = [{axis}], keepdims = 0> (part{index})",
                f"product{index} = Mul({product}, best{index})",
            ]
            product = f"product{index}"
    return "\n".join([*lines, f"scores = Identity({product})"]), constants
