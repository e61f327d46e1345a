"""These tests check detectors whose outputs have their last two axes swapped.

TensorRT programs often export YOLOv8 as [8400, 84], which is also the shape of YOLOv6 and YOLOX.
"""

import numpy as np
import onnx
import pytest

from preproc_gen.client import Client
from preproc_gen.models.decoder_choice import all_matches, best_matches
from preproc_gen.models.recognition.decoder import Evidence
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.loading import assignment_layer
from preproc_gen.resolve.resolution import resolve
from preproc_gen.spec.network import Network, Port
from tests.support import exports, networks
from tests.support.commands import generate
from tests.support.images import noise

# The three grids of a 64x64 canvas have this many cells.
CELLS = 84


def with_swapped_axes(source, path):
    """Save a copy of a model in which every output of three axes has the last two swapped."""
    model = onnx.load(source)
    for output in model.graph.output:
        axes = output.type.tensor_type.shape.dim
        if len(axes) == 3:
            name = f"{output.name}_swapped"
            transpose = onnx.helper.make_node("Transpose", [output.name], [name], perm=[0, 2, 1])
            model.graph.node.append(transpose)
            output.name = name
            axes[1].dim_value, axes[2].dim_value = axes[2].dim_value, axes[1].dim_value
    onnx.save(model, path)
    return path


def resolved_model(path, *settings):
    """Return the resolved `model` section for a file and some `key=value` settings."""
    return resolve(list(map(assignment_layer, [f"model.path={path}", *settings]))).spec.model


def detect(model, image, *flags):
    """Generate a pipeline for a model, and return its detections in one image."""
    name = model.stem
    generate(model.parent / "models", name, "--model", model, "--engine=python", *flags)
    with Client.local(model.parent / "models", name) as client:
        return client.detect(image)[0]


def assert_same_detections(actual, expected):
    """Assert that two results are equal and not empty."""
    assert len(expected) > 0
    for field in ("boxes", "scores", "classes", "masks", "keypoints", "corners"):
        np.testing.assert_equal(getattr(actual, field), getattr(expected, field))


@pytest.mark.parametrize(
    "name",
    [
        "yolov8_seg_bare",
        "yolov8_pose_bare",
        "yolov8_obb_bare",
        "yolov9_dual",
        "yolov5_face",
        "deepstream",
        "yolo_nas",
        "ultralytics_nms_dynamic",
    ],
)
def test_a_swapped_export_gives_the_same_detections(name, tmp_path):
    usual = exports.write_export(name, tmp_path)
    swapped = with_swapped_axes(usual, tmp_path / "swapped.onnx")
    image = noise(128, 160)
    flag = "--pad=two-sided"
    assert_same_detections(detect(swapped, image, flag), detect(usual, image, flag))


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["yolox", "yolox_decoded", "yolov8"])
def test_a_trained_detector_is_recognised_in_either_order(layout, data, tmp_path):
    usual = tmp_path / "usual.onnx"
    source = data / "yolox_nano" / "yolox_nano.onnx"
    if layout == "yolox":
        usual.write_bytes(source.read_bytes())
    else:
        networks.rearranged_yolox(source, layout, usual)
    swapped = with_swapped_axes(usual, tmp_path / "swapped.onnx")
    photo = data / "coco" / "images" / "000000001000.jpg"
    flag = "--preset=yolox"
    assert_same_detections(detect(swapped, photo, flag), detect(usual, photo, flag))
    wrong_decoder = "yolov5" if layout == "yolov8" else "yolov8"
    for model in (usual, swapped):
        if layout != "yolox":
            with pytest.raises(InputError, match="objectness"):
                resolved_model(model, "preset=yolox", f"model.decoder={wrong_decoder}")


def head(path, scores, rows=CELLS, first_row=None):
    """Save a model that returns [rows, columns]: random boxes, and these scores in every row."""
    random = np.random.default_rng(0)
    boxes = np.hstack([random.uniform(0, 64, (rows, 2)), random.uniform(2, 30, (rows, 2))])
    table = np.hstack([boxes, np.broadcast_to(scores, (rows, len(scores)))])
    if first_row:
        table[0, 4:] = first_row
    return networks.constant(path, {"out": np.float32(table[None])})


@pytest.mark.parametrize("setting", ["preset=ultralytics", "preset=yolov5", "model.decoder=yolov8"])
@pytest.mark.parametrize("first_row", [None, [0.9, 0, 0], [0, 0, 0.9]])
def test_a_swapped_yolov8_is_never_taken_for_yolov5(setting, first_row, tmp_path):
    path = head(tmp_path / "m.onnx", [1e-4] * 3, first_row=first_row)
    model = resolved_model(path, setting)
    assert (model.decoder, model.swapped_axes) == ("yolov8", True)
    with pytest.raises(InputError, match=r"not an objectness\. Choose yolov8,"):
        resolved_model(path, "model.decoder=yolov5")


@pytest.mark.parametrize(
    ("scores", "rows"),
    [([1, 1e-4, 1e-4], CELLS), ([1e-5, 0.3, 0.5], CELLS), ([1e-4] * 3, 3 * CELLS)],
    ids=["YOLOv6", "objectness", "three anchors"],
)
def test_a_head_with_objectness_is_never_taken_for_yolov8(scores, rows, tmp_path):
    usual = head(tmp_path / "m.onnx", scores, rows)
    for path in (usual, with_swapped_axes(usual, tmp_path / "swapped.onnx")):
        model = resolved_model(path, "preset=ultralytics")
        assert (model.decoder, model.swapped_axes) == ("yolov5", path != usual)


def test_angles_from_0_to_1_are_not_taken_for_class_scores(tmp_path):
    two_classes = head(tmp_path / "m.onnx", [1e-4, 1e-4, 0.6])
    assert resolved_model(two_classes, "preset=yolov5").decoder == "yolov8_obb"
    one_class = head(tmp_path / "m.onnx", [1e-4, 0.6])
    with pytest.raises(InputError, match="Could not recognise"):
        resolved_model(one_class, "preset=yolov5")


@pytest.mark.parametrize(
    ("preset", "family", "expected"),
    [
        ("ultralytics", ["yolov8"], ["yolov8"]),
        ("yolov6", ["yolov5"], ["yolov5"]),
        ("yolov5", ["yolov5"], None),
        (None, [], None),
    ],
)
def test_a_plan_is_recognised_only_if_its_preset_settles_the_shape(preset, family, expected):
    inputs = [Port(name="images", dtype="float32", shape=(1, 3, 640, 640))]
    outputs = [Port(name="output0", dtype="float32", shape=(1, 8400, 84))]
    network = Network(path="model.plan", inputs=inputs, outputs=outputs)
    evidence = Evidence(inputs, outputs, (640, 640), family=family, preset=preset)
    names = [match.name for match in best_matches(all_matches(network, evidence, []), evidence)]
    if expected:
        assert names == expected
    else:
        assert len(names) != 1


def test_swapped_axes_is_refused_where_it_has_no_effect(tmp_path):
    path = networks.colour_classifier(tmp_path / "m.onnx")
    with pytest.raises(InputError, match="swapped_axes has no effect"):
        resolved_model(path, "preset=vit", "model.swapped_axes=true")
