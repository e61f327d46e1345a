"""This module builds small ONNX models, and gives YOLOX-nano the outputs of other families."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

_HEADER = '<ir_version: 9, opset_import: ["" : 18]>'


def save(path, graph, metadata=None, weights=None, **options):
    """Write a model, and return its path. `graph` is in ONNX's text syntax, from the inputs on."""
    model = parser.parse_model(f"{_HEADER} network {graph}")
    for name, values in (weights or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    onnx.helper.set_model_props(
        model, {key: repr(value) for key, value in (metadata or {}).items()}
    )
    onnx.save(model, path, **options)
    return path


def with_outputs(path, inputs="float[1,3,64,64] images", metadata=None, **shapes):
    """Write a model whose outputs have these shapes and hold only zeros."""
    outputs = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    return constant(path, outputs, inputs, metadata=metadata)


def colour_classifier(path, batch="N", **options):
    """Write a classifier that scores red, green and blue by the mean of each channel."""
    graph = f"""(float[{batch},3,32,32] x) => (float[{batch},3] logits) {{
        axes = Constant <value_ints = [2, 3]> ()
        means = ReduceMean <keepdims = 0> (x, axes)
        logits = MatMul(means, gain) }}"""
    # Without names, three values could be measurements, and the model would be refused.
    options.setdefault("metadata", {"names": {0: "0", 1: "1", 2: "2"}})
    return save(path, graph, weights={"gain": 9 * np.eye(3, dtype=np.float32)}, **options)


def colour_detector(path, batch="N", bias=(0, 0, 0), gain=1, side=32):
    """Write a detector with YOLOv8's layout and three classes.

    Class i has one box, whose score follows the mean of channel i. Each box has a weaker duplicate
    for NMS to remove.
    """
    table, weights = np.zeros((7, 21), np.float32), np.zeros((3, 7, 21), np.float32)
    for number, box in enumerate([(8, 16, 16, 32), (24, 8, 16, 16), (24, 24, 16, 16)]):
        table[:4, number], table[:4, number + 3] = box, np.add(box, [0, 0, -1, -1])
        weights[number, 4 + number, [number, number + 3]] = 0.9 * gain, 0.7 * gain
    table[4:] += np.reshape(bias, (3, 1))
    graph = f"""(float[{batch},3,{side},{side}] x) => (float[{batch},7,21] out) {{
        means = ReduceMean <keepdims = 0> (x, axes)
        flat = MatMul(means, gains)
        scores = Reshape(flat, shape)
        out = Add(scores, table) }}"""
    constants = {"axes": np.array([2, 3]), "shape": np.array([-1, 7, 21]), "table": table}
    return save(path, graph, weights=constants | {"gains": weights.reshape(3, -1)})


def constant(path, outputs, inputs="float[1,3,64,64] images", **options):
    """Write a model that returns these arrays for any input."""
    kinds = {"float32": "float"}
    declared = ", ".join(
        f"{kinds.get(values.dtype.name, values.dtype.name)}{list(values.shape)} {name}"
        for name, values in outputs.items()
    )
    body = "\n".join(f"{name} = Identity({name}_values)" for name in outputs)
    weights = {f"{name}_values": values for name, values in outputs.items()}
    return save(path, f"({inputs}) => ({declared}) {{ {body} }}", weights=weights, **options)


def _cells():
    """Return the x, y and stride of each of YOLOX-nano's grid cells."""
    rows = [(x, y, s) for s in (8, 16, 32) for y in range(416 // s) for x in range(416 // s)]
    return np.array(rows, np.float32)


_DECODE = """
    xy_raw, wh_raw, objectness, class_scores = Split <axis = 2> (output, parts)
    shifted = Add(xy_raw, cell)
    xy = Mul(shifted, stride)
    grown = Exp(wh_raw)
    wh = Mul(grown, stride)
    probabilities = Mul(objectness, class_scores)
"""
# This runs ONNX Runtime's own NMS on each candidate's best class, and pads the result to 100 rows.
_SUPPRESS = """
    best = ReduceMax (probabilities, last)
    is_best = Equal(probabilities, best)
    only_best = Where(is_best, probabilities, zero)
    by_class = Transpose <perm = [0, 2, 1]> (only_best)
    cxcywh_all = Concat <axis = 2> (xy, wh)
    picks = NonMaxSuppression <center_point_box = 1> (cxcywh_all, by_class, hundred, iou, floor)
    index = Gather <axis = 1> (picks, two)
    class_numbers = ArgMax <axis = 2> (probabilities)
    class_values = Cast <to = 1> (class_numbers)
    table = Concat <axis = 2> (xy, wh, best, class_values)
    kept = Gather <axis = 1> (table, index)
    long = Concat <axis = 1> (kept, blank)
    rows = Slice(long, start, hundred, middle)
    centre, size, score, label = Split <axis = 2> (rows, fields)
    half = Mul(size, one_half)
    low = Sub(centre, half)
    high = Add(centre, half)
    xyxy = Concat <axis = 2> (low, high)
    cxcywh = Concat <axis = 2> (centre, size)
    flat_score = Squeeze(score, last)
    flat_label = Squeeze(label, last)
    label_64 = Cast <to = 7> (flat_label)
"""
_HEADS = {
    "yolox_decoded": (
        "float[1,3549,85] out",
        "out = Concat <axis = 2> (xy, wh, objectness, class_scores)",
    ),
    "yolov8": (
        "float[1,84,3549] out",
        "joined = Concat <axis = 2> (xy, wh, probabilities)\n"
        "out = Transpose <perm = [0, 2, 1]> (joined)",
    ),
    "end2end": ("float[1,100,6] out", _SUPPRESS + "out = Concat <axis = 2> (xyxy, score, label)"),
    "rtdetr_ultralytics": (
        "float[1,100,6] out",
        _SUPPRESS + "unit = Div(cxcywh, side)\nout = Concat <axis = 2> (unit, score, label)",
    ),
    "efficient_nms": (
        "int32[1,1] num_dets, float[1,100,4] det_boxes, float[1,100] det_scores, "
        "int32[1,100] det_classes",
        # Rows past the count hold rubbish, as they may in TensorRT.
        _SUPPRESS
        + """real = Greater(flat_score, zero)
        ones = Cast <to = 6> (real)
        num_dets = ReduceSum(ones, middle)
        det_boxes = Identity(xyxy)
        det_scores = Where(real, flat_score, one_half)
        det_classes = Cast <to = 6> (flat_label)""",
    ),
    "rtdetr": (
        "int64[1,100] labels, float[1,100,4] boxes, float[1,100] scores",
        _SUPPRESS
        + """sizes = Cast <to = 1> (orig_target_sizes)
        twice = Concat <axis = 1> (sizes, sizes)
        unit = Div(xyxy, side)
        boxes = Mul(unit, twice)
        labels = Identity(label_64)
        scores = Identity(flat_score)""",
    ),
    "detr": (
        "float[1,100,81] logits, float[1,100,4] pred_boxes",
        # Boxes are fractions of the unpadded image, whose size only the mask tells.
        _SUPPRESS
        + """mask = Cast <to = 1> (pixel_mask)
        across = ReduceSum(mask, last)
        down = ReduceSum(mask, middle)
        width = ReduceMax(across, middle)
        height = ReduceMax(down, last)
        extent = Concat <axis = 2> (width, height, width, height)
        pred_boxes = Div(cxcywh, extent)
        hot = OneHot(label_64, eighty, off_on)
        objects = Mul(hot, score)
        nothing = Sub(one, score)
        shares = Concat <axis = 2> (objects, nothing)
        positive = Add(shares, tiny)
        logits = Log(positive)""",
    ),
}
_HEADS["yolov5"] = _HEADS["yolox_decoded"]
_SECOND_INPUTS = {
    "rtdetr": ", int64[1,2] orig_target_sizes",
    "detr": ", int64[1,416,416] pixel_mask",
}
LAYOUTS = tuple(_HEADS)


def rearranged_yolox(source, layout, path):
    """Write YOLOX-nano with nodes added that give its detections in one of LAYOUTS."""
    outputs, body = _HEADS[layout]
    floats = {"cell": _cells()[:, :2], "stride": _cells()[:, 2:], "blank": np.zeros((1, 100, 6))}
    floats |= {"zero": 0, "one": 1, "one_half": 0.5, "tiny": 1e-9, "side": 416, "off_on": [0, 1]}
    floats |= {"iou": [0.45], "floor": [0.1]}
    integers = {"parts": [2, 2, 1, 80], "fields": [2, 2, 1, 1], "two": 2, "eighty": 80}
    integers |= {"start": [0], "middle": [1], "last": [2], "hundred": [100]}
    weights = {name: np.array(value, np.float32) for name, value in floats.items()}
    weights |= {name: np.array(value, np.int64) for name, value in integers.items()}
    inputs = "float[1,3549,85] output" + _SECOND_INPUTS.get(layout, "")
    head = onnx.load(
        save(path, f"({inputs}) => ({outputs}) {{ {_DECODE} {body} }}", weights=weights)
    )
    model = onnx.version_converter.convert_version(onnx.load(source), 18)
    model.ir_version = head.ir_version
    model.graph.node.extend(head.graph.node)
    model.graph.initializer.extend(head.graph.initializer)
    model.graph.input.extend(head.graph.input[1:])
    del model.graph.output[:]
    model.graph.output.extend(head.graph.output)
    onnx.save(model, path)
    return path
