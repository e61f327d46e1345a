"""These tests compare decoders with each library's own, and serve real Ultralytics exports."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
import ultralytics
from ultralytics.utils.nms import non_max_suppression
from ultralytics.utils.ops import scale_boxes
from yolox.utils import postprocess

from tests.support import exhaustive
from tests.support.commands import FEWER_CASES, cli_json, generate
from tests.support.decoding import as_rows, decoded

# 1280x720, letterboxed to 640.
GEOMETRY = np.array([720, 1280, 360, 640, 140, 0, 640, 640])


def ours(decoder, threshold, **outputs):
    """Decode these output tensors with the product's decoder, and return the detections' rows."""
    arrays = {name: tensor[0].numpy() for name, tensor in outputs.items()}
    return as_rows(decoded(decoder, arrays, GEOMETRY, ["pixel_mask"], score_threshold=threshold))


def assert_same(actual, boxes, scores, classes):
    expected_rows = np.column_stack([np.clip(boxes, 0, [1280, 720] * 2), scores, classes])
    assert len(expected_rows) > 10
    np.testing.assert_allclose(actual, expected_rows[np.argsort(-scores.numpy())][:300], atol=0.01)


def random_rows(scores):
    """Return 2000 random candidates, each with a box and `scores` scores."""
    torch.manual_seed(0)
    boxes = torch.rand(1, 2000, 4) * torch.tensor([640, 640, 200, 200])
    return torch.cat([boxes, torch.rand(1, 2000, scores) ** 3], 2)


def test_yolov8_equals_ultralytics():
    columns = random_rows(5).transpose(1, 2)
    (expected,) = non_max_suppression(columns.clone(), 0.25, 0.45, max_time_img=60)
    boxes = scale_boxes((640, 640), expected[:, :4], (720, 1280))
    assert_same(ours("yolov8", 0.25, predictions=columns), boxes, expected[:, 4], expected[:, 5])


@pytest.mark.parametrize("decoder", ["yolov5", "yolox_decoded"])
def test_rows_with_objectness_equal_yolox(decoder):
    rows = random_rows(6)
    (expected,) = postprocess(rows.clone(), 5, 0.25, 0.45)
    boxes = scale_boxes((640, 640), expected[:, :4], (720, 1280))
    assert_same(
        ours(decoder, 0.25, predictions=rows),
        boxes,
        expected[:, 4] * expected[:, 5],
        expected[:, 6],
    )


@pytest.mark.parametrize(
    ("decoder", "processor"),
    [
        ("detr", transformers.DetrImageProcessorPil),
        ("rtdetr", transformers.RTDetrImageProcessorPil),
    ],
)
def test_queries_equal_transformers(decoder, processor):
    torch.manual_seed(0)
    logits, boxes = torch.randn(1, 100, 9) * 3 - 4, torch.rand(1, 100, 4)
    raw = SimpleNamespace(logits=logits, pred_boxes=boxes)
    (expected,) = processor().post_process_object_detection(raw, 0.6, [(720, 1280)])
    actual = ours(decoder, 0.6, logits=logits, boxes=boxes)
    assert_same(actual, expected["boxes"], expected["scores"], expected["labels"])


@pytest.mark.parametrize(
    ("config", "options", "decoder"),
    [
        ("yolo11n.yaml", {"dynamic": True}, "yolov8"),
        exhaustive("yolo11n.yaml", {"nms": True, "dynamic": True, "batch": 2}, "end2end"),
        exhaustive("yolov10n.yaml", {"nms": False, "dynamic": True}, "end2end"),
        ("yolo26n.yaml", {"nms": False}, "end2end"),
        exhaustive("yolo11n-cls.yaml", {}, "classifier"),
        ("yolo11n-seg.yaml", {"dynamic": True}, "yolov8_seg"),
        exhaustive("rtdetr-l.yaml", {}, "rtdetr_ultralytics"),
    ],
    ids=str,
)
def test_a_real_ultralytics_export_needs_no_flag(config, options, decoder, here):
    """The weights are random, so this shows the wiring and not the boxes."""
    model = (ultralytics.RTDETR if "detr" in config else ultralytics.YOLO)(config)
    generate(
        "models",
        "m",
        FEWER_CASES,
        "--model",
        model.export(format="onnx", imgsz=320, simplify=False, **options),
    )
    spec = json.loads((here / "models" / "m" / "manifest.json").read_text())["spec"]
    assert (spec["model"]["decoder"], spec["resize"]["height"]) == (decoder, 320)
    assert spec["model"]["labels"] == list(model.names.values())
    assert spec["model"].get("max_images") == options.get("batch")
    assert cli_json("verify", "models", "--serve")["ok"]
