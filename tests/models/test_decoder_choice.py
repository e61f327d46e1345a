"""These tests check that families with the same shapes are told apart by their values."""

import numpy as np
import pytest

from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.loading import user_layer
from preproc_gen.resolve.resolution import resolve
from tests.support import networks
from tests.support.decoding import as_rows, decoded

RANDOM = np.random.default_rng(0)
ULTRALYTICS = {"task": "detect", "imgsz": [64, 64], "names": dict(enumerate("abc"))}


def columns(count, *parts):
    """Return random rows. Each part is a kind of column, with its width after a colon."""
    starts, sizes = RANDOM.uniform(0, 50, (count, 2)), RANDOM.uniform(2, 14, (count, 2))
    kinds = {
        "corners": lambda _: np.hstack([starts, starts + sizes]),
        "centred": lambda _: np.hstack([starts + sizes / 2, sizes]),
        "fractions": lambda _: np.hstack([starts + sizes / 2, sizes]) / 64,
        "scores": lambda width: RANDOM.uniform(size=(count, width)) ** 9,
        "class": lambda _: RANDOM.integers(0, 3, (count, 1)),
        "normal": lambda width: RANDOM.normal(size=(count, width)) * 2,
        "pixels": lambda width: RANDOM.uniform(2, 64, (count, width)),
        "angle": lambda _: RANDOM.uniform(0.2, 0.9, (count, 1)),
    }
    blocks = []
    for part in parts:
        kind, _, width = part.partition(":")
        blocks.append(kinds[kind](int(width or 0)))
    return np.hstack(blocks)[None].astype(np.float32)


def transposed(table):
    """Return a table of [batch, rows, columns] with its last two axes swapped."""
    return np.ascontiguousarray(table.transpose(0, 2, 1))


def resolved(path, preset=None, **model_keys):
    """Resolve a model with a preset or, without one, with an explicit letterbox."""
    settings = {"preset": preset} if preset else {"pad": {"sides": "two-sided"}}
    return resolve([user_layer(settings | {"model": {"path": str(path), **model_keys}}, "test")])


def resolved_without_settings(path, **model_keys):
    """Return the spec of a model for which the user gives no preprocessing."""
    return resolve([user_layer({"model": {"path": str(path), **model_keys}}, "test")]).spec


PROTOTYPES = np.ones((1, 4, 16, 16), np.float32)
CASES = {
    "yolov8": {"out": transposed(columns(84, "centred", "scores:3"))},
    "yolov8_obb": {"out": transposed(columns(84, "centred", "scores:2", "angle"))},
    "yolov8_pose": {
        "out": transposed(columns(84, "centred", "scores:2", *["pixels:2", "scores:1"] * 2))
    },
    "yolov8_seg": {
        "out": transposed(columns(84, "centred", "scores:3", "normal:4")),
        "p": PROTOTYPES,
    },
    "yolov5": {"out": columns(252, "centred", "scores:12")},
    "yolov5_face": {"out": columns(252, "centred", "scores:1", "pixels:10", "scores:1")},
    "yolox": {"out": columns(84, "normal:4", "scores:4")},
    "deepstream": {"out": columns(252, "corners", "scores:1", "class")},
    "end2end": {"out": columns(300, "corners", "scores:1", "class")},
    "end2end_obb": {"out": columns(300, "centred", "scores:1", "class", "angle")},
    "end2end_pose": {"out": columns(300, "corners", "scores:1", "class", "pixels:4")},
    "rtdetr_ultralytics": {"out": columns(300, "fractions", "scores:1", "class")},
    "rtdetr_scores": {"out": columns(300, "fractions", "scores:2")},
    "yolo_nas": {"a": columns(84, "corners"), "b": columns(84, "scores:4")},
    "rf_detr": {"dets": columns(300, "fractions"), "labels": columns(300, "normal:91")},
    "embedding": {"last_hidden_state": columns(17, "normal:84")},
}


@pytest.mark.parametrize("decoder", CASES)
def test_the_values_choose_the_decoder_and_a_note_says_why(decoder, tmp_path):
    result = resolved(networks.constant(tmp_path / "m.onnx", CASES[decoder]))
    assert result.spec.decoder == decoder
    notes = "".join(result.notes)
    assert f"Decoder: {decoder}." in notes and "probe images" in notes
    keypoints_by_decoder = {"yolov8_pose": (2, 3), "end2end_pose": (2, 2)}
    assert result.spec.model.keypoints == keypoints_by_decoder.get(decoder)
    assert not result.spec.model.swapped_axes


@pytest.mark.parametrize(
    ("table", "decoder", "mode", "iou"),
    [
        (CASES["yolov8"]["out"], "yolov8", "not_larger", 0.7),
        (CASES["end2end"]["out"], "end2end", "not_larger", 0.45),
        (columns(300, "fractions", "scores:3"), "rtdetr_scores", "stretch", 0.45),
    ],
)
def test_an_older_dynamic_ultralytics_export_gets_its_decoder_and_its_settings(
    table, decoder, mode, iou, tmp_path
):
    # The output's shape is hidden from ONNX Runtime, as in a real dynamic export.
    graph = """(float[1,3,H,W] x) => (float[A,B,C] out) {
        peak = ReduceMax <keepdims = 0> (x)
        nothing = Mul(peak, zero)
        lengths = Add(shape, nothing)
        whole = Cast <to = 7> (lengths)
        out = Reshape(table, whole) }"""
    weights = {"table": table, "zero": np.float32(0), "shape": np.float32(table.shape)}
    spec = resolved_without_settings(
        networks.save(tmp_path / "m.onnx", graph, ULTRALYTICS, weights)
    )
    assert (spec.decoder, spec.resize.mode, spec.model.iou_threshold) == (decoder, mode, iou)


def test_values_that_fit_no_decoder_are_refused_with_the_reasons(tmp_path):
    model = networks.constant(
        tmp_path / "m.onnx", {"out": transposed(columns(84, "centred", "pixels:3"))}
    )
    with pytest.raises(
        InputError, match=r"closest is `yolov8`.* the scores would run from .*--decoder none"
    ):
        resolved(model)
    assert resolved(model, decoder="none").spec.decoder is None


def test_unrecognised_outputs_are_refused_with_the_closest_decoder(tmp_path):
    model = networks.with_outputs(tmp_path / "depth.onnx", predicted_depth=(1, 518, 784))
    with pytest.raises(InputError) as refusal:
        resolved(model)
    assert str(refusal.value).startswith(
        "Could not recognise the outputs of depth.onnx: predicted_depth [1, 518, 784]. "
        "Choose a decoder with --decoder; the closest is `depth`"
    )


def test_a_row_of_values_is_read_as_classes_only_with_evidence(tmp_path):
    with pytest.raises(InputError, match="names no classes"):
        resolved(networks.constant(tmp_path / "m.onnx", {"out": columns(1, "normal:9")[0]}))
    probabilities = networks.constant(tmp_path / "m.onnx", {"out": np.float32([[0.2, 0.8]])})
    model = resolved(probabilities).spec.model
    assert (model.decoder, model.softmax) == ("classifier", False)


def test_an_output_that_the_decoder_would_ignore_is_not_dropped_silently(tmp_path):
    outputs = CASES["end2end"] | {"landmarks": columns(300, "pixels:10")}
    model = networks.constant(tmp_path / "m.onnx", outputs)
    with pytest.raises(InputError, match="would ignore the output 'landmarks'"):
        resolved(model)
    assert resolved(model, decoder="end2end").spec.decoder == "end2end"


def test_a_model_that_fails_on_every_probe_image_is_refused(tmp_path):
    # The graph takes any size, but works only on 7x4 pixels.
    graph = "(float[1,3,H,W] x) => (float[1,7,12] out) { out = Reshape(x, shape) }"
    model = networks.save(tmp_path / "m.onnx", graph, weights={"shape": np.array([1, 7, 12])})
    with pytest.raises(InputError, match="fails on 3 of 3 test images of 640x640"):
        resolved(model, preset="ultralytics")
    notes = resolved(model, preset="ultralytics", decoder="yolov8").notes
    assert "will get an error" in "".join(notes)


def test_a_model_that_fails_on_a_plain_image_is_recognised_by_the_other_probes(tmp_path):
    # On a plain image there is no pixel above the minimum, so the Gather fails.
    graph = """(float[1,3,64,64] x) => (float[1,300,6] out) {
        flat = Reshape(x, one_axis)
        lowest = ReduceMin(flat)
        is_bright = Greater(flat, lowest)
        bright = Compress(flat, is_bright)
        first = Gather(bright, index)
        nothing = Mul(first, zero)
        out = Add(table, nothing) }"""
    weights = {"one_axis": np.array([-1]), "index": np.array(0), "zero": np.float32(0)}
    weights["table"] = CASES["rtdetr_ultralytics"]["out"]
    result = resolved(networks.save(tmp_path / "m.onnx", graph, weights=weights))
    assert result.spec.decoder == "rtdetr_ultralytics"
    assert "fails on 1 of 3" in "".join(result.notes)


def test_a_model_that_stops_partway_through_a_batch_is_capped_without_metadata(tmp_path):
    graph = """(float[N,3,8,8] x) => (float[N,3] out) {
        means = ReduceMean <keepdims = 0> (x, axes)
        count = Shape <end = 1> (x)
        live = Slice(gates, start, count)
        out = Mul(means, live) }"""
    weights = {
        "axes": np.array([2, 3]),
        "start": np.array([0]),
        "gates": np.float32([[1], [1], [0]]),
    }
    model = networks.save(tmp_path / "m.onnx", graph, weights=weights)
    assert resolved(model, decoder="none").spec.model.max_images == 2


CUSTOM_HEAD = {
    "Logits": np.float32([[[2, -9], [-9, 0]]]),
    "where": np.float32([[[0.5, 0.25, 0.5, 1], [0, 0, 0, 0]]]),
}
TABLE = {
    "columns": {"Logits": "classes", "where": "CY, cx, w, h"},
    "nms": False,
    "units": "fractions",
    "activation": "sigmoid",
}


def test_a_spec_describes_a_custom_head(tmp_path):
    model = resolved(networks.constant(tmp_path / "m.onnx", CUSTOM_HEAD), table=TABLE).spec.model
    outputs = {name: values[0] for name, values in CUSTOM_HEAD.items()}
    detections = decoded(
        model.decoder,
        outputs,
        [64, 64] * 2 + [0, 0, 64, 64],
        table=model.table,
        score_threshold=0.6,
    )
    np.testing.assert_allclose(as_rows(detections), [[0, 0, 32, 64, 0.8808, 0]], atol=1e-4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"columns": {"where": "cx, cy, w, h"}}, "give a score"),
        ({"columns": {"where": "x1, cy, w, h", "Logits": "classes"}}, "either x1"),
        (
            {"columns": {"where": "cx, cy, w, hight", "Logits": "classes"}},
            "'hight' is not a known column",
        ),
        ({"columns": {"where": "cx, cy, w, h, score"}}, "4 columns, but its layout has 5"),
        ({"columns": {"boxes": "cx, cy, w, h, score"}}, "cannot read the outputs"),
        ({"activation": "none"}, "from -9 to 2"),
        ({"units": "pixels"}, "fractions, not pixels"),
    ],
)
def test_a_wrong_description_is_refused(change, words, tmp_path):
    with pytest.raises(InputError, match=words):
        resolved(networks.constant(tmp_path / "m.onnx", CUSTOM_HEAD), table=TABLE | change)


def test_cocos_80_names_are_refused_for_a_model_that_counts_from_1(tmp_path):
    outputs = {"a": columns(3, "corners")[0], "b": np.array([1, 2, 90]), "c": np.float32([0.9] * 3)}
    model = networks.constant(tmp_path / "m.onnx", outputs)
    with pytest.raises(InputError, match="coco91"):
        resolved(model, labels="coco")
    labels = resolved(model, labels="coco91").spec.model.labels
    assert (labels[1], labels[90]) == ("person", "toothbrush")


def test_yolox_implies_its_preset_unless_the_spec_has_its_own_preprocessing(tmp_path):
    model = networks.constant(tmp_path / "m.onnx", CASES["yolox"])
    assert resolved_without_settings(model).preset == "yolox"
    assert resolved(model, decoder="yolox").spec.pad.sides == "two-sided"
