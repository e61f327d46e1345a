"""This module builds tiny ONNX models that have the tensors of well-known model families.

The models have no trained weights. Every detector reports the objects of a `Scene` for any image
that has more than one colour, and reports nothing for a plain image. The last operators follow the
real exports (a sigmoid, an ArgMax, an NMS), because decoder recognition looks at them.
"""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT, UINT8 = TensorProto.FLOAT, TensorProto.UINT8
INT32, INT64 = TensorProto.INT32, TensorProto.INT64
# The box and the score of a candidate that holds no object.
NO_BOX, NO_SCORE = [4.0, 4.0, 20.0, 20.0], 1e-4


@dataclass(frozen=True)
class Scene:
    """Holds the canvas size of a model, and the objects that the model reports."""

    height: int = 256
    width: int = 320
    classes: int = 5
    batch: int | str = 1
    # Each object is x1, y1, x2, y2 in the canvas's pixels, a score and a class. The best comes
    # first, and the last scores below the usual threshold.
    objects: tuple = (
        (40, 60, 140, 200, 0.9, 0),
        (170, 48, 300, 128, 0.75, 2),
        (200, 152, 260, 208, 0.5, 1),
        (8, 48, 32, 72, 0.1, 0),
    )

    @property
    def shape(self):
        """Return the shape of the model's input."""
        return [self.batch, 3, self.height, self.width]

    @property
    def cells(self):
        """Return the number of candidates in a YOLO head with strides of 8, 16 and 32."""
        return sum((self.height // stride) * (self.width // stride) for stride in (8, 16, 32))

    def rows(self, twins=False):
        """Return the objects. `twins` adds a weaker, shifted copy of each for NMS to remove."""
        rows = np.array(self.objects, float)
        shifted = np.hstack([rows[:, :4] + [2, 1, 2, 1], 0.9 * rows[:, 4:5], rows[:, 5:]])
        return np.vstack([shifted, rows]) if twins else rows


class Graph:
    """Builds an ONNX graph. A call adds a node and returns the name of its output."""

    def __init__(self, name, shape, element=FLOAT, spatial=(-2, -1)):
        self.nodes, self.constants = [], []
        self.inputs = [helper.make_tensor_value_info(name, element, shape)]
        pixels = self("Cast", name, to=FLOAT)
        ends = [self(op, pixels, axes=spatial, keepdims=0) for op in ("ReduceMax", "ReduceMin")]
        spread = self("ReduceMax", self("Sub", *ends), axes=[-1], keepdims=0)
        # This tensor of [N, 1, 1] says whether each canvas has more than one colour.
        self.seen = self("Reshape", self("Greater", spread, 1e-3), [-1, 1, 1])

    def __call__(self, op, *inputs, results=1, **attributes):
        inputs = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [f"t{len(self.nodes)}_{index}" for index in range(results)]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs[0] if results == 1 else outputs

    def constant(self, value):
        """Add a constant of float32 or int64, and return its name."""
        value = np.asarray(value)
        value = value.astype("f4" if value.dtype.kind == "f" else "i8")
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def table(self, rows, filler, count):
        """Return [N, count, columns]: the rows, then filler. A plain image gets only filler."""
        filler = self.constant(np.broadcast_to(filler, rows.shape[1]).astype(float))
        rest = self("Expand", filler, [count - len(rows), rows.shape[1]])
        return self("Where", self.seen, self("Concat", rows, rest, axis=0), filler)

    def logits(self, rows, classes, count):
        """Return [N, count, classes]: logits that give each row its score in its own class."""
        probabilities = np.where(rows[:, 5:] == np.arange(classes), rows[:, 4:5], NO_SCORE)
        return self.table(logit(probabilities), logit(NO_SCORE), count)

    def model(self, outputs, metadata=None):
        """Return the model. Each output is a name, a tensor, a shape and an optional type."""
        renamed = {tensor: name for name, tensor, *_ in outputs}
        for node in self.nodes:
            node.input[:] = [renamed.get(edge, edge) for edge in node.input]
            node.output[:] = [renamed.get(edge, edge) for edge in node.output]
        declared = [
            helper.make_tensor_value_info(name, element[0] if element else FLOAT, shape)
            for name, _, shape, *element in outputs
        ]
        graph = helper.make_graph(self.nodes, "main_graph", self.inputs, declared, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        helper.set_model_props(model, {key: str(value) for key, value in (metadata or {}).items()})
        onnx.checker.check_model(model, full_check=True)
        return model


def logit(probability):
    """Return the value whose sigmoid is this probability."""
    return np.log(probability / (1 - probability))


def centred(rows):
    """Return the rows' boxes as centre x, centre y, width and height."""
    return np.hstack([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]])


def diagonal(rows, count):
    """Return [rows, count, 2] points, spaced evenly along the diagonal of each box."""
    return np.linspace(rows[:, :2], rows[:, 2:4], count, axis=1)


def names(scene):
    """Return the class names, by their numbers."""
    return {index: f"class{index}" for index in range(scene.classes)}


def candidates(graph, scene, count):
    """Return corners [N, count, 4] and scores [N, count, C], before NMS."""
    rows = scene.rows(twins=True)
    return graph.table(rows[:, :4], NO_BOX, count), graph(
        "Sigmoid", graph.logits(rows, scene.classes, count)
    )


def survivors(graph, scene):
    """Return the image index, corners, score and class of the whole batch's boxes after NMS."""
    boxes, scores = candidates(graph, scene, 32)
    scores = graph("Transpose", scores, perm=[0, 2, 1])
    kept = graph("NonMaxSuppression", boxes, scores, [100], [0.65], [0.05])
    image, label = (graph("Cast", graph("Gather", kept, [at], axis=1), to=FLOAT) for at in (0, 1))
    boxes = graph("GatherND", boxes, graph("Gather", kept, [0, 2], axis=1))
    return image, boxes, graph("Unsqueeze", graph("GatherND", scores, kept), [1]), label


def yolov8_head(graph, scene, *extra):
    """Return [N, 4 + C + extra, K]. `extra` holds the rows and the filler of further columns."""
    rows = scene.rows(twins=True)
    parts = [
        graph.table(centred(rows), NO_BOX, scene.cells),
        graph.logits(rows, scene.classes, scene.cells),
    ]
    parts += [graph.table(*extra, scene.cells)] if extra else []
    boxes, logits, *rest = (graph("Transpose", part, perm=[0, 2, 1]) for part in parts)
    columns = 4 + scene.classes + (extra[0].shape[1] if extra else 0)
    head = graph("Concat", boxes, graph("Sigmoid", logits), *rest, axis=1)
    return head, [scene.batch, columns, scene.cells]


def ultralytics_metadata(scene, task="detect", batch=1, **args):
    """Return the metadata that Ultralytics writes into an export."""
    return {
        "author": "Ultralytics",
        "version": "8.3.200",
        "stride": 32,
        "task": task,
        "batch": batch,
        "imgsz": [scene.height, scene.width],
        "names": names(scene),
        "args": {"batch": batch, "half": False, "dynamic": False, "nms": False} | args,
        "channels": 3,
    }


def ultralytics_nms_dynamic(scene, batch=2):
    """Build an export with NMS that, like a real one, leaves images past `batch` empty."""
    graph = Graph("images", ["batch", 3, "height", "width"])
    place = graph("Range", 0, graph("Gather", graph("Shape", "images"), 0), 1)
    graph.seen = graph("And", graph.seen, graph("Reshape", graph("Less", place, batch), [-1, 1, 1]))
    metadata = ultralytics_metadata(scene, batch=batch, dynamic=True, nms=True)
    return graph.model(
        [("output0", graph.table(scene.rows(), 0, 300), ["batch", 300, 6])], metadata
    )


def yolov8_seg(scene):
    """Build a YOLOv8 segmenter, in which each mask is the upper half of its box."""
    graph = Graph("images", scene.shape)
    rows, count = scene.rows(), len(scene.objects)
    head = yolov8_head(graph, scene, np.tile(8 * np.eye(count, 32), (2, 1)), -0.5)
    # Prototype i is 1 on the upper half of box i, and -1 elsewhere.
    ys, xs = (np.arange(2, side, 4) for side in (scene.height, scene.width))
    down = (ys > rows[:, 1:2]) & (ys < centred(rows)[:, 1:2])
    across = (xs > rows[:, :1]) & (xs < rows[:, 2:3])
    shapes = graph(
        "Sub", graph("Mul", 2.0 * down[None, ..., None], 1.0 * across[None, :, None]), 1.0
    )
    prototypes = graph("Pad", shapes, [0, 0, 0, 0, 0, 32 - count, 0, 0])
    return graph.model([("output0", *head), ("output1", prototypes, [1, 32, len(ys), len(xs)])])


def yolov8_pose(scene):
    """Build a YOLOv8 pose model, whose 17 keypoints lie on the diagonal of each box."""
    graph = Graph("images", scene.shape)
    points = diagonal(scene.rows(twins=True), 17)
    points = np.insert(points, 2, 0.8, axis=2).reshape(-1, 51)
    return graph.model([("output0", *yolov8_head(graph, scene, points, [12, 12, 0.01] * 17))])


def yolov8_obb(scene):
    """Build a YOLOv8 detector of rotated boxes."""
    graph = Graph("images", scene.shape)
    angles = np.tile(np.resize([0.3, 1.2, -0.5], len(scene.objects)), 2)[:, None]
    return graph.model([("output0", *yolov8_head(graph, scene, angles, 1.5))])


def yolov9_dual(scene, second="1876"):
    """Build a YOLOv9 with two heads. The first is the auxiliary one, and misses an object."""
    graph = Graph("images", scene.shape)
    auxiliary = yolov8_head(graph, replace(scene, objects=scene.objects[1:]))
    outputs = [("output0", *auxiliary), (second, *yolov8_head(graph, scene))]
    return graph.model(outputs, {"stride": 32, "names": names(scene)})


def yolov7_end2end(scene):
    """Build a YOLOv7 with NMS, which puts the boxes of all images into one table."""
    graph = Graph("images", scene.shape)
    image, boxes, score, label = survivors(graph, scene)
    first = "Concatoutput_dim_0" if scene.batch == 1 else scene.batch
    return graph.model(
        [("output", graph("Concat", image, boxes, label, score, axis=1), [first, 7])]
    )


def deepstream(scene, anchors=1):
    """Build a DeepStream-Yolo export, with rows of corners, score and class before NMS."""
    graph, count = Graph("input", scene.shape), anchors * scene.cells
    boxes, scores = candidates(graph, scene, count)
    best, label = (
        graph("ReduceMax", scores, axes=[2]),
        graph("Cast", graph("ArgMax", scores, axis=2), to=FLOAT),
    )
    return graph.model(
        [("output", graph("Concat", boxes, best, label, axis=2), [scene.batch, count, 6])]
    )


def yolo_nas(scene, outputs=("913", "904")):
    """Build a YOLO-NAS, which has one output for the boxes and one for the scores."""
    graph = Graph("input.1", scene.shape)
    shapes = ([scene.batch, scene.cells, columns] for columns in (4, scene.classes))
    return graph.model(
        list(zip(outputs, candidates(graph, scene, scene.cells), shapes, strict=True))
    )


def yolov5_face(scene):
    """Build a YOLOv5-Face, which has five landmarks in each row."""
    graph, count, rows = Graph("input", scene.shape), 3 * scene.cells, scene.rows(twins=True)
    # The score is objectness times the class probability, so each is its square root.
    root = graph("Sigmoid", graph.table(logit(np.sqrt(rows[:, 4:5])), logit(NO_SCORE), count))
    landmarks = graph.table(diagonal(rows, 5).reshape(-1, 10), 12, count)
    output = graph(
        "Concat", graph.table(centred(rows), NO_BOX, count), root, landmarks, root, axis=2
    )
    return graph.model([("output", output, [scene.batch, count, 16])])


def tf_ssd(scene, version=1):
    """Build an SSD as version 1 or 2 of TensorFlow's Object Detection API exports it."""
    name, n, suffix = ("image_tensor:0", "n", ":0") if version == 1 else ("input_tensor", 1, "")
    graph, rows = Graph(name, [n, "h", "w", 3], UINT8, spatial=(1, 2)), scene.rows()
    fractions = rows[:, [1, 0, 3, 2]] / ([scene.height, scene.width] * 2)
    scores = graph("Squeeze", graph.table(rows[:, 4:5], 0, 100), [2])
    outputs = {
        "detection_boxes": (graph.table(fractions, 0, 100), [n, 100, 4]),
        "detection_classes": (
            graph("Squeeze", graph.table(rows[:, 5:] + 1, 1, 100), [2]),
            [n, 100],
        ),
        "detection_scores": (scores, [n, 100]),
        "num_detections": (graph("ReduceSum", graph("Sign", scores), [1], keepdims=0), [n]),
    }
    if version == 2:
        columns, anchors = scene.classes + 1, np.arange(float(len(rows)))[:, None]
        probabilities = rows[:, 4:5] * (rows[:, 5:] + 1 == np.arange(columns))
        outputs |= {
            "detection_anchor_indices": (
                graph("Squeeze", graph.table(anchors, 0, 100), [2]),
                [n, 100],
            ),
            "detection_multiclass_scores": (graph.table(probabilities, 0, 100), [n, 100, columns]),
            "raw_detection_boxes": (graph.table(fractions, 0, 1917), [n, 1917, 4]),
            "raw_detection_scores": (graph.table(probabilities, 0, 1917), [n, 1917, columns]),
        }
    return graph.model([(key + suffix, *outputs[key]) for key in sorted(outputs)])


def mmdeploy(scene):
    """Build an MMDeploy export, whose `dets` and `labels` are padded to a common length."""
    graph = Graph("input", scene.shape if scene.batch == 1 else [scene.batch, 3, "height", "width"])
    image, boxes, score, label = survivors(graph, scene)
    place = graph(
        "Cast", graph("Range", 0, graph("Gather", graph("Shape", "input"), 0), 1), to=FLOAT
    )
    is_this_image = graph("Equal", graph("Reshape", place, [-1, 1, 1]), image)
    rows = graph(
        "Where", is_this_image, graph("Concat", boxes, score, label, axis=1), [0.0, 0, 0, 0, 0, -1]
    )
    rows = graph("Pad", rows, [0, 0, 0, 0, 1, 0])
    count = graph("Gather", graph("Shape", rows), [1])
    _, order = graph("TopK", graph("Gather", rows, 4, axis=2), count, results=2)
    rows = graph("GatherND", rows, graph("Unsqueeze", order, [2]), batch_dims=1)
    dets = graph("Gather", rows, [0, 1, 2, 3, 4], axis=2)
    labels = graph("Cast", graph("Gather", rows, 5, axis=2), to=INT64)
    shape = [scene.batch, "num_dets"]
    return graph.model([("dets", dets, [*shape, 5]), ("labels", labels, shape, INT64)])


def paddle(scene, outputs=("multiclass_nms3_0.tmp_0", "multiclass_nms3_0.tmp_2")):
    """Build a PaddleDetection export, which divides its boxes by the input `scale_factor`."""
    graph = Graph("image", scene.shape)
    graph.inputs.append(helper.make_tensor_value_info("scale_factor", FLOAT, [scene.batch, 2]))
    _, boxes, score, label = survivors(graph, scene)
    boxes = graph("Div", boxes, graph("Gather", graph("Gather", "scale_factor", 0), [1, 0, 1, 0]))
    rows = graph("Concat", label, score, boxes, axis=1)
    count = graph("Cast", graph("Gather", graph("Shape", rows), [0]), to=INT32)
    return graph.model([(outputs[0], rows, ["m", 6]), (outputs[1], count, [1], INT32)])


def torchvision(scene, batch_axis=True, outputs=("boxes", "labels", "scores")):
    """Build a torchvision detector, whose class numbers start at 1."""
    graph = Graph("images", scene.shape if batch_axis else [3, "height", "width"])
    _, boxes, score, label = survivors(graph, scene)
    labels = graph("Cast", graph("Add", graph("Squeeze", label, [1]), 1.0), to=INT64)
    parts = [(boxes, ["m", 4]), (labels, ["m"], INT64), (graph("Squeeze", score, [1]), ["m"])]
    return graph.model([(name, *part) for name, part in zip(outputs, parts, strict=True)])


def rf_detr(scene):
    """Build an RF-DETR, whose output `labels` holds logits."""
    graph, rows, columns = Graph("input", scene.shape), scene.rows(), scene.classes + 1
    dets = graph.table(centred(rows) / ([scene.width, scene.height] * 2), 0.5, 300)
    shape = [scene.batch, 300]
    logits = graph.logits(rows, columns, 300)
    return graph.model([("dets", dets, [*shape, 4]), ("labels", logits, [*shape, columns])])


def vector(graph, values):
    """Return the values as the [N, len(values)] output of a dense layer."""
    return graph("Gemm", graph("Flatten", graph("Cast", graph.seen, to=FLOAT)), [values])


def classifier(scene, logits):
    """Build a classifier that returns these logits."""
    graph = Graph("input", scene.shape)
    return graph.model([("output", vector(graph, logits), [scene.batch, len(logits)])])


def softmax_identity(scene, probabilities):
    """Build a classifier as Keras exports it: channels last, and an Identity after its softmax."""
    graph = Graph("input_1", [scene.batch, scene.height, scene.width, 3], spatial=(1, 2))
    output = graph("Identity", graph("Softmax", vector(graph, np.log(probabilities))))
    return graph.model([("predictions", output, [scene.batch, len(probabilities)])])


def embedding(scene, width=384):
    """Build a backbone that returns one vector for each image."""
    graph = Graph("pixel_values", scene.shape)
    output = graph(
        "LayerNormalization", vector(graph, np.resize([1.0, -1.0], width)), np.ones(width)
    )
    return graph.model([("pooler_output", output, [scene.batch, width])])


def one_class(scene):
    """Return the scene with all of its objects in a single class."""
    return replace(scene, classes=1, objects=tuple((*row[:5], 0) for row in scene.objects))


_FIXED, _BATCHED, _SQUARE = Scene(), Scene(batch="batch"), Scene(224, 224, batch="batch")
_PROBABILITIES = [0.15, 0.05, 0.7, 0.1]
EXPORTS = {
    "ultralytics_nms_dynamic": partial(ultralytics_nms_dynamic, _FIXED),
    "yolov8_seg_bare": partial(yolov8_seg, _FIXED),
    "yolov8_pose_bare": partial(yolov8_pose, one_class(_FIXED)),
    "yolov8_obb_bare": partial(yolov8_obb, _FIXED),
    "yolov9_dual": partial(yolov9_dual, _FIXED),
    "yolov7_end2end": partial(yolov7_end2end, _BATCHED),
    "deepstream": partial(deepstream, _FIXED),
    "yolo_nas": partial(yolo_nas, _FIXED),
    "yolov5_face": partial(yolov5_face, one_class(_FIXED)),
    "tf_ssd": partial(tf_ssd, _FIXED),
    "tf2_ssd": partial(tf_ssd, _FIXED, version=2),
    "mmdeploy": partial(mmdeploy, _BATCHED),
    "paddle": partial(paddle, _BATCHED),
    "torchvision": partial(torchvision, _FIXED),
    "torchvision_unbatched": partial(torchvision, _FIXED, batch_axis=False),
    "rf_detr": partial(rf_detr, Scene(384, 384, classes=3)),
    "classifier": partial(classifier, _SQUARE, np.log(_PROBABILITIES)),
    "one_logit": partial(classifier, _SQUARE, [logit(0.8)]),
    "softmax_identity": partial(softmax_identity, _SQUARE, _PROBABILITIES),
    "embedding": partial(embedding, _SQUARE),
}


def write_export(name, folder):
    """Write one of EXPORTS into the folder as NAME.onnx, and return its path."""
    path = Path(folder) / f"{name}.onnx"
    onnx.save(EXPORTS[name](), path)
    return path


def write_processor(name, folder):
    """Write a typical preprocessor_config.json of a transformers model, and return the folder."""
    processors = json.loads(Path(__file__).with_name("processors.json").read_text())
    (Path(folder) / "preprocessor_config.json").write_text(json.dumps(processors[name]))
    return Path(folder)
