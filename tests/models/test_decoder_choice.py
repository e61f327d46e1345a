"""Shapes that several families share, told apart by their values."""

import numpy as np
import pytest

from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.loading import user_layer
from preproc_gen.resolve.resolution import resolve
from tests.support import networks
from tests.support.decoding import as_rows, decoded

CHANCE = np.random.default_rng(0)
ULTRALYTICS = {"task": "detect", "imgsz": [64, 64], "names": dict(enumerate("abc"))}


def columns(count, *parts):
    """Made-up rows: each part is a kind of column, and how many of it."""
    starts, sizes = CHANCE.uniform(0, 50, (count, 2)), CHANCE.uniform(2, 14, (count, 2))
    kinds = {
        "corners": lambda _: np.hstack([starts, starts + sizes]),
        "centred": lambda _: np.hstack([starts + sizes / 2, sizes]),
        "fractions": lambda _: np.hstack([starts + sizes / 2, sizes]) / 64,
        "scores": lambda width: CHANCE.uniform(size=(count, width)) ** 9,
        "class": lambda _: CHANCE.integers(0, 3, (count, 1)),
        "normal": lambda width: CHANCE.normal(size=(count, width)) * 2,
        "pixels": lambda width: CHANCE.uniform(2, 64, (count, width)),
        "angle": lambda _: CHANCE.uniform(0.2, 0.9, (count, 1)),
    }
    made = [
        kinds[name](int(width or 0)) for name, _, width in (each.partition(":") for each in parts)
    ]
    return np.hstack(made)[None].astype(np.float32)


def turned(table):
    return np.ascontiguousarray(table.transpose(0, 2, 1))


def resolved(path, **settings):
    return resolve([user_layer({"model": {"path": str(path), **settings}}, "the test")])


PROTOTYPES = np.ones((1, 4, 16, 16), np.float32)
CASES = {
    "yolov8": {"out": turned(columns(84, "centred", "scores:3"))},
    "yolov8_obb": {"out": turned(columns(84, "centred", "scores:2", "angle"))},
    "yolov8_pose": {
        "out": turned(columns(84, "centred", "scores:2", *["pixels:2", "scores:1"] * 2))
    },
    "yolov8_seg": {"out": turned(columns(84, "centred", "scores:3", "normal:4")), "p": PROTOTYPES},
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
def test_the_values_settle_it_and_it_says_why(decoder, tmp_path):
    found = resolved(networks.constant(tmp_path / "m.onnx", CASES[decoder]))
    assert found.spec.decoder == decoder
    assert f"Decoder: {decoder}." in "".join(found.notes) and "probe images" in "".join(found.notes)
    assert found.spec.model.keypoints == {"yolov8_pose": (2, 3), "end2end_pose": (2, 2)}.get(
        decoder
    )
    assert found.spec.preset == ("yolox" if decoder == "yolox" else None)


@pytest.mark.parametrize(
    ("table", "decoder", "mode", "iou"),
    [
        (CASES["yolov8"]["out"], "yolov8", "not_larger", 0.7),
        (CASES["end2end"]["out"], "end2end", "not_larger", 0.45),
        (columns(300, "fractions", "scores:3"), "rtdetr_scores", "stretch", 0.45),
    ],
)
def test_an_older_dynamic_ultralytics_export(table, decoder, mode, iou, tmp_path):
    # The output's shape is hidden from ONNX Runtime, as in a real dynamic export.
    graph = """(float[1,3,H,W] x) => (float[A,B,C] out) {
        peak = ReduceMax <keepdims = 0> (x)
        nothing = Mul(peak, zero)
        lengths = Add(shape, nothing)
        whole = Cast <to = 7> (lengths)
        out = Reshape(table, whole) }"""
    weights = {"table": table, "zero": np.float32(0), "shape": np.float32(table.shape)}
    spec = resolved(networks.save(tmp_path / "m.onnx", graph, ULTRALYTICS, weights)).spec
    assert (spec.decoder, spec.resize.mode, spec.model.iou_threshold) == (decoder, mode, iou)


def test_values_that_fit_no_decoder_are_refused_with_the_reasons(tmp_path):
    model = networks.constant(
        tmp_path / "m.onnx", {"out": turned(columns(84, "centred", "pixels:3"))}
    )
    with pytest.raises(
        InputError, match=r"not yolov8, as its scores would run from .*--decoder none"
    ):
        resolved(model)
    assert resolved(model, decoder="none").spec.decoder is None


def test_a_bare_row_passes_through_and_both_readings_are_named(tmp_path):
    found = resolved(networks.constant(tmp_path / "m.onnx", {"out": columns(1, "normal:9")[0]}))
    assert found.spec.decoder is None
    assert all(f"not {each}, as" in "".join(found.notes) for each in ("classifier", "embedding"))
    probabilities = networks.constant(tmp_path / "m.onnx", {"out": np.float32([[0.2, 0.8]])})
    model = resolved(probabilities).spec.model
    assert (model.decoder, model.softmax, model.keep_outputs) == ("classifier", False, True)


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
    assert (
        resolved(networks.save(tmp_path / "m.onnx", graph, weights=weights)).spec.model.max_images
        == 2
    )


OWN_HEAD = {
    "Logits": np.float32([[[2, -9], [-9, 0]]]),
    "where": np.float32([[[0.5, 0.25, 0.5, 1], [0, 0, 0, 0]]]),
}
TABLE = {
    "columns": {"Logits": "classes", "where": "CY, cx, w, h"},
    "nms": False,
    "units": "fractions",
    "activation": "sigmoid",
}


def test_a_spec_describes_a_head_of_the_users_own(tmp_path):
    model = resolved(networks.constant(tmp_path / "m.onnx", OWN_HEAD), table=TABLE).spec.model
    outputs = {name: values[0] for name, values in OWN_HEAD.items()}
    answer = decoded(
        model.decoder,
        outputs,
        [64, 64] * 2 + [0, 0, 64, 64],
        table=model.table,
        score_threshold=0.6,
    )
    np.testing.assert_allclose(as_rows(answer), [[0, 0, 32, 64, 0.8808, 0]], atol=1e-4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"columns": {"where": "cx, cy, w, h"}}, "give a score"),
        ({"columns": {"where": "x1, cy, w, h", "Logits": "classes"}}, "either x1"),
        ({"columns": {"where": "cx, cy, w, hight", "Logits": "classes"}}, "use only"),
        ({"columns": {"where": "cx, cy, w, h, score"}}, "4 columns, where its layout has 5"),
        ({"columns": {"boxes": "cx, cy, w, h, score"}}, "cannot read the outputs"),
        ({"activation": "none"}, "from -9 to 2"),
        ({"units": "pixels"}, "fractions, not pixels"),
    ],
)
def test_a_wrong_description_is_refused(change, words, tmp_path):
    with pytest.raises(InputError, match=words):
        resolved(networks.constant(tmp_path / "m.onnx", OWN_HEAD), table=TABLE | change)


def test_cocos_80_names_are_refused_for_a_model_that_counts_from_1(tmp_path):
    outputs = {"a": columns(3, "corners")[0], "b": np.array([1, 2, 90]), "c": np.float32([0.9] * 3)}
    model = networks.constant(tmp_path / "m.onnx", outputs)
    with pytest.raises(InputError, match="coco91"):
        resolved(model, labels="coco")
    labels = resolved(model, labels="coco91").spec.model.labels
    assert (labels[1], labels[90]) == ("person", "toothbrush")


def test_a_spec_that_names_the_decoder_keeps_its_own_preprocessing(tmp_path):
    spec = resolved(networks.constant(tmp_path / "m.onnx", CASES["yolox"]), decoder="yolox").spec
    assert (spec.preset, spec.pad.sides) == (None, "two-sided")
