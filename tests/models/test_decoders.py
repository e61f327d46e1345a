"""These tests run each decoder on outputs whose result is known, here and on a real server."""

import itertools
import json

import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

from preproc_gen.client import Client, ImageError, InputError
from preproc_gen.models.decoders import catalog
from preproc_gen.models.decoders.catalog import DECODERS
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.spec.decoders import decoder_definitions
from tests.support import networks
from tests.support.commands import cli, generate, refusal
from tests.support.decoding import as_rows, decoded
from tests.support.images import photo
from tests.support.servers import stock_infer

# A 128x64 photo lies on a 64x64 canvas, from row 16 to row 48.
GEOMETRY = [64, 128, 32, 64, 16, 0, 64, 64]
ON_CANVAS = np.array([[8, 20, 24, 44], [40, 24, 56, 32], [2, 18, 6, 22]], np.float32)
SCORES, CLASSES = np.float32([0.9, 0.6, 0.1]), np.array([2, 0, 1])
EXPECTED_ROWS = [[16, 8, 48, 56, 0.9, 2], [80, 16, 112, 32, 0.6, 0]]
CENTRED = np.hstack(
    [(ON_CANVAS[:, :2] + ON_CANVAS[:, 2:]) / 2, ON_CANVAS[:, 2:] - ON_CANVAS[:, :2]]
)
PROBABILITIES = np.eye(3)[CLASSES] * SCORES[:, None]
# Each row has the x, the y and the stride of one grid cell of a 64x64 canvas.
CELLS = np.array([(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(64 // s, 64 // s)])


def grid(*columns):
    """Return a head's 84 rows, which hold the three objects and a weaker copy of each."""
    rows = np.hstack(columns)
    weaker_copies = rows * np.where(np.arange(rows.shape[1]) < 4, 1.01, 0.9)
    return np.vstack([np.zeros((78, rows.shape[1])), weaker_copies, rows])


def with_classes(rows):
    """Return the rows with one more column, which holds a class number."""
    return np.column_stack([rows, np.resize(CLASSES, len(rows))])


def raw_yolox():
    """Return the rows of `grid` as YOLOX's raw head encodes them, relative to their cells."""
    rows = grid(CENTRED, np.ones((3, 1)), PROBABILITIES)
    rows[:, :2] = rows[:, :2] / CELLS[:, 2:] - CELLS[:, :2]
    rows[:, 2:4] = np.log(rows[:, 2:4].clip(1) / CELLS[:, 2:])
    return rows


OUTPUTS = {
    "yolov5": {"predictions": grid(CENTRED, SCORES[:, None] ** 0.5, PROBABILITIES**0.5)},
    "yolox_decoded": {"predictions": grid(CENTRED, np.ones((3, 1)), PROBABILITIES)},
    "yolox": {"predictions": raw_yolox()},
    "yolov8": {"predictions": grid(CENTRED, PROBABILITIES).T},
    "end2end": {"predictions": np.column_stack([ON_CANVAS, SCORES, CLASSES])[::-1]},
    "rtdetr_ultralytics": {"predictions": np.column_stack([CENTRED / 64, SCORES, CLASSES])},
    # With no mask, a transformer's boxes are fractions of the whole canvas.
    "detr": {
        "logits": np.log(np.column_stack([PROBABILITIES, 1 - SCORES]) + 1e-9),
        "boxes": CENTRED / 64,
    },
    "rtdetr": {
        "logits": np.log((PROBABILITIES + 1e-9) / (1 - PROBABILITIES)),
        "boxes": CENTRED / 64,
    },
    "efficient_nms": {
        "count": np.int32([2]),
        "boxes": ON_CANVAS,
        "scores": np.float32([0.9, 0.6, np.nan]),
        "classes": np.int32(CLASSES),
    },
    "yolov9_dual": {"predictions": grid(CENTRED, PROBABILITIES).T},
    "deepstream": {"predictions": with_classes(grid(ON_CANVAS, SCORES[:, None]))},
    "yolo_nas": {"boxes": grid(ON_CANVAS), "scores": grid(ON_CANVAS, PROBABILITIES)[:, 4:]},
    "rtdetr_scores": {"predictions": np.hstack([CENTRED / 64, PROBABILITIES])},
    "rf_detr": {
        "logits": np.log((PROBABILITIES + 1e-9) / (1 - PROBABILITIES)),
        "boxes": CENTRED / 64,
    },
    "mmdeploy": {"predictions": np.column_stack([ON_CANVAS, SCORES]), "classes": CLASSES},
    "torchvision": {"boxes": ON_CANVAS, "classes": CLASSES, "scores": SCORES},
    "paddle": {
        "predictions": np.column_stack([CLASSES, SCORES, ON_CANVAS]),
        "count": np.int32([3]),
    },
    "yolov7_end2end": {
        "predictions": np.column_stack([[0, 0, 1], ON_CANVAS, CLASSES, [0.9, 0.6, 0.8]])
    },
    "tf_ssd": {
        "boxes": ON_CANVAS[:, [1, 0, 3, 2]] / 64,
        "classes": np.float32(CLASSES),
        "scores": np.float32([0.9, 0.6, 0.8]),
        "count": np.float32(2),
    },
}
# This network maps its boxes to the source image itself.
SCALED = """(float[1,3,64,64] x, float[1,2] scale_factor)
    => (int32[1,1] num_dets, float[1,3,4] det_boxes,
        float[1,3] det_scores, int32[1,3] det_classes) {
    across = Gather <axis = 1> (scale_factor, order)
    det_boxes = Div(boxes, across)
    num_dets = Identity(count)
    det_scores = Identity(scores)
    det_classes = Identity(classes) }"""


def batched(outputs):
    """Return one image's outputs as a batch of one, in 32-bit types."""
    return {
        name: np.ascontiguousarray(values[None], "i4" if values.dtype.kind == "i" else "f4")
        for name, values in outputs.items()
    }


def test_every_decoder_is_tested():
    in_other_files = {
        f"{kind}_{task}" for kind in ("yolov8", "end2end") for task in ("seg", "pose", "obb")
    }
    in_other_files |= {"yolov5_face", "table", "embedding", "semantic", "depth"}
    in_other_files |= {"yunet", "db", "ctc", "heatmap", "simcc"}
    assert {*OUTPUTS, "classifier", *in_other_files} == DECODERS.keys()


@pytest.mark.parametrize("decoder", OUTPUTS)
def test_boxes_come_back_in_the_photos_pixels(decoder):
    result = decoded(decoder, OUTPUTS[decoder], GEOMETRY, labels=["a", "b", "c"])
    np.testing.assert_allclose(as_rows(result), EXPECTED_ROWS, atol=1e-4)
    assert (result["labels"].tolist(), result["count"].tolist()) == ([b"c", b"a"], [2])
    assert len(decoded(decoder, OUTPUTS[decoder], GEOMETRY, score_threshold=0.95)["boxes"]) == 0


def test_with_a_mask_detrs_boxes_are_fractions_of_the_content():
    outputs = OUTPUTS["detr"] | {"boxes": (CENTRED - [0, 16, 0, 0]) / [64, 32, 64, 32]}
    result = decoded("detr", outputs, GEOMETRY, ["pixel_mask"])
    np.testing.assert_allclose(as_rows(result), EXPECTED_ROWS, atol=1e-4)


def test_rtdetrs_own_postprocessing_is_left_as_it_is():
    boxes, scores, classes = np.split(np.float32(EXPECTED_ROWS), [4, 5], axis=1)
    outputs = {"boxes": boxes, "scores": scores[:, 0], "classes": classes[:, 0]}
    result = decoded("rtdetr", outputs, [64, 128, 64, 64, 0, 0, 64, 64], ["orig_target_sizes"])
    np.testing.assert_allclose(as_rows(result), EXPECTED_ROWS, atol=1e-4)


@pytest.mark.parametrize("softmax", [True, False])
def test_a_classifier_ranks_its_classes(softmax):
    scores = np.float32([0.2, 0.1, 0.7])
    logits = {"logits": np.log(scores) + 5 if softmax else scores}
    result = decoded("classifier", logits, GEOMETRY, softmax=softmax, top_k=2)
    assert result["scores"] == pytest.approx([0.7, 0.2])
    assert (result["classes"].tolist(), result["labels"].tolist()) == ([2, 0], [b"2", b"0"])


def test_a_single_logit_and_a_multi_label_classifier_get_a_sigmoid():
    logits = np.log([4, 1 / 9, 9])
    assert decoded("classifier", {"logits": logits[:1]}, GEOMETRY)["scores"] == pytest.approx([0.8])
    several = decoded("classifier", {"logits": logits}, GEOMETRY, multi_label=True)
    assert several["scores"] == pytest.approx([0.9, 0.8, 0.1])


def test_scores_above_1_are_refused_when_served_too():
    with pytest.raises(ValueError, match="does not fit this model"):
        decoded("yolov5", OUTPUTS["deepstream"], GEOMETRY)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("decoder", [*OUTPUTS, "classifier"])
def test_nan_and_infinity_are_refused_not_taken_for_an_empty_scene(decoder, value):
    outputs = OUTPUTS.get(decoder, {"logits": SCORES})
    for role in outputs.keys() - {"count", "classes"}:
        broken = np.full(outputs[role].shape, value)
        if decoder == "yolov7_end2end":
            broken[:, 0] = 0
        with pytest.raises(ValueError, match="NaN or infinity"):
            decoded(decoder, outputs | {role: broken}, GEOMETRY)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """Serve a few pipelines whose networks return constants, and yield the server's address."""
    folder = tmp_path_factory.mktemp("decoders")

    def add(name, model, *flags):
        generate(folder / "models", name, "--model", model, "--pad=two-sided", *flags)

    for name in ("yolov8", "end2end", "detr"):
        model = networks.constant(folder / f"{name}.onnx", batched(OUTPUTS[name]))
        add(name, model, "--decoder", name, "--mask", "--set=serving.guard=" + str(name == "detr"))
    constants = batched(OUTPUTS["efficient_nms"])
    weights = constants | {"order": np.array([1, 0, 1, 0])}
    add("scaled", networks.save(folder / "a.onnx", SCALED, weights=weights))
    broken = networks.constant(folder / "c.onnx", {"out": np.full((1, 3, 6), np.nan, "f4")})
    add("broken", broken, "--decoder=end2end")
    add("passed", broken, "--decoder=none", "--mask")
    with LocalServer(folder / "models") as server:
        yield server.url


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov8", "end2end", "detr", "scaled"])
def test_served_boxes_are_mapped_back_once(url, name):
    with Client(url, name) as client:
        (detections,) = client.detect(photo(64, 128))
    np.testing.assert_allclose(as_rows(vars(detections)), EXPECTED_ROWS, atol=1e-4)


def test_boxes_are_mapped_back_if_the_model_ignores_its_scale_factor(here):
    inputs = "float[1,3,64,64] x, float[1,2] scale_factor"
    model = networks.constant("m.onnx", batched(OUTPUTS["efficient_nms"]), inputs)
    generate("models", "unscaled", "--model", model, "--pad=two-sided")
    with Client.local("models", "unscaled") as client:
        (detections,) = client.detect(photo(64, 128))
    np.testing.assert_allclose(as_rows(vars(detections)), EXPECTED_ROWS, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov8", "detr", "passed"])
def test_any_subset_of_the_outputs_can_be_asked_for(url, name):
    stock = tritonclient.grpc.InferenceServerClient(url)
    outputs = [output.name for output in stock.get_model_config(name).config.output]
    assert {"geometry", "mask"} < set(outputs)
    for subset in (*itertools.combinations(outputs, 1), *itertools.combinations(outputs, 2)):
        reply = stock_infer(stock, name, subset, image=photo(64, 128))
        assert {output.name for output in reply.get_response().outputs} == set(subset)
        assert "geometry" not in subset or reply.as_numpy("geometry").tolist() == [GEOMETRY]


@pytest.mark.slow
def test_an_iou_threshold_that_has_no_effect_is_refused(url, here):
    with Client(url, "end2end") as client, pytest.raises(InputError, match="its own boxes"):
        client.detect(photo(), iou_threshold=0.5)
    stock = tritonclient.grpc.InferenceServerClient(url)
    with pytest.raises(InferenceServerException, match="its own boxes"):
        stock_infer(stock, "end2end", image=photo(), iou_threshold=np.float32([[0.5]]))
    networks.constant("m.onnx", batched(OUTPUTS["end2end"]))
    for key in ("iou_threshold=0.6", "class_agnostic=true"):
        flags = ["--model=m.onnx", "--stretch", "--decoder=end2end", f"--set=model.{key}"]
        assert "has no effect" in refusal("generate", *flags)


@pytest.mark.slow
def test_nan_reaches_neither_json_nor_a_picture(url, here):
    (here / "a.jpg").write_bytes(photo())
    for flags in (["--name=broken", "--draw=out"], ["--name=passed"]):
        line = cli("infer", "a.jpg", "--url", url, "--json", *flags, status=2).stdout
        assert "NaN or infinity" in json.loads(line)["error"]
    assert list((here / "out").iterdir()) == []
    with Client(url, "broken") as client, pytest.raises(ImageError, match="NaN"):
        client.detect(photo())


def test_a_new_layout_needs_only_an_entry_in_the_data_file(here, monkeypatch):
    columns = ["score", "x1", "y1", "x2", "y2"]
    entry = {
        "summary": "Each row has a score and corners.",
        "outputs": {"predictions": {"shape": ["N", "M", 5], "columns": columns}},
        "table": {"nms": False},
    }
    monkeypatch.setitem(decoder_definitions(), "score_first", entry)
    monkeypatch.setitem(DECODERS, "score_first", catalog.build_decoder("score_first"))
    networks.constant("m.onnx", batched({"out": np.column_stack([SCORES, ON_CANVAS])}))
    assert "score_first" in generate("models", "new", "--model=m.onnx", "--pad=two-sided").stdout
    with Client.local("models", "new") as client:
        (detections,) = client.detect(photo(64, 128))
    np.testing.assert_allclose(detections.boxes, np.array(EXPECTED_ROWS)[:, :4], atol=1e-4)
