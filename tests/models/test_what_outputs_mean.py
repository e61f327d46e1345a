"""These tests check heads as they are really exported: quantised, calibrated or channels last."""

import numpy as np
import pytest
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantFormat,
    quantize_dynamic,
    quantize_static,
)

from preproc_gen.models.feeding import run_network
from preproc_gen.models.result_kinds.registry import decode_outputs
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.resolve.loading import assignment_layer
from preproc_gen.resolve.resolution import resolve
from tests.support import networks

# A logit for each primary colour.
PRIMARIES = np.float32([[12, -6, -6], [-6, 12, -6], [-6, -6, 12]])
POOLED = "pooled = GlobalAveragePool(x)\nmeans = Flatten(pooled)\n"
GREEN_CORNER = np.zeros((32, 32, 3), np.uint8)
GREEN_CORNER[:8, :8, 1] = 255


def resolved(*settings):
    """Resolve m.onnx with these `key=value` settings, and stretch unless they name a preset."""
    if not any(setting.startswith("preset=") for setting in settings):
        settings = ("resize.mode=stretch", *settings)
    return resolve(list(map(assignment_layer, ["model.path=m.onnx", *settings])))


def predict(*settings, image=GREEN_CORNER):
    """Resolve m.onnx, run it on an image, and return the decoded result."""
    result = resolved(*settings)
    inputs = reference_inputs(result.spec, preprocess(result.spec, image))
    outputs = run_network(result.network.session, result.spec.model, [inputs])
    return decode_outputs(result.spec, outputs, inputs["geometry"], {})


def save_row_model(body, width, name="y", **weights):
    """Save m.onnx, whose graph has this body and returns one row of values for each image."""
    graph = f"(float[N,3,32,32] x) => (float[N,{width}] {name}) {{ {body} }}"
    networks.save(
        "m.onnx", graph, weights={key: np.float32(value) for key, value in weights.items()}
    )


class CalibrationImages(CalibrationDataReader):
    """Gives the quantiser three plain images to calibrate on."""

    def __init__(self):
        self._left = [{"x": np.full((1, 3, 32, 32), value, "f4")} for value in (-2, 0, 2.6)]

    def get_next(self):
        return self._left.pop() if self._left else None


def quantise(way):
    """Quantise m.onnx in place, dynamically or in one of ONNX Runtime's static formats."""
    if way == "dynamic":
        quantize_dynamic("m.onnx", "m.onnx")
    else:
        quantize_static("m.onnx", "m.onnx", CalibrationImages(), QuantFormat[way])


@pytest.mark.parametrize("way", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("ending", ["Softmax", "Identity"])
def test_a_quantised_classifier_gets_one_softmax(way, ending, here):
    bias = np.where(np.arange(300) == 7, np.log(4 * 299), 0)
    body = f"{POOLED} product = MatMul(means, w)\n sums = Add(product, b)\n y = {ending}(sums)"
    save_row_model(body, 300, w=np.full((3, 300), 1e-4), b=bias)
    quantise(way)
    result = predict("preset=imagenet", "model.decoder=classifier")
    assert (result["classes"][0], result["scores"][0]) == (7, pytest.approx(0.8, abs=0.02))


@pytest.mark.parametrize("way", ["QDQ", "QOperator"])
def test_quantised_features_stay_features(way, here):
    body = "a = Conv(x, k)\n b = Relu(a)\n c = GlobalAveragePool(b)\n y = Flatten(c)"
    save_row_model(body, 48, k=np.random.default_rng(0).normal(size=(48, 3, 1, 1)))
    quantise(way)
    assert predict("preset=imagenet")["vector"].shape == (48,)


@pytest.mark.parametrize("name", ["logits", "y"])
@pytest.mark.parametrize("ending", ["Div(raw, t)", "Mul(raw, t)"])
def test_calibrated_logits_stay_logits(name, ending, here):
    save_row_model(
        f"{POOLED} raw = MatMul(means, w)\n {name} = {ending}", 3, name, w=PRIMARIES, t=1.5
    )
    result = predict(
        "preset=imagenet",
        "model.labels=[r, g, b]",
        image=np.full((32, 32, 3), (0, 255, 0), np.uint8),
    )
    assert result["classes"][0] == 1 and result["scores"].sum() == pytest.approx(1)


def constant_row(values, name="logits", ending="Identity"):
    """Save m.onnx, which returns about these values for any image."""
    body = f"{POOLED} raw = Gemm(means, w, b)\n {name} = {ending}(raw)"
    save_row_model(body, len(values), name, w=np.full((3, len(values)), 1e-3), b=values)


@pytest.mark.parametrize("name", ["logits", "y"])
@pytest.mark.parametrize(
    "values",
    [[34.5], [3.2], [-0.4], [172, 68.5], [1.7, 0.6], [-12, 4, 25], [*range(20, 156)], [50] * 1404],
    ids=lambda values: f"{len(values)} from {values[0]}",
)
def test_a_regression_head_never_becomes_a_class(values, name, here):
    constant_row(values, name)
    with pytest.raises(InputError, match=r"may be a measurement.*--decoder none"):
        resolved("preset=vit")
    assert resolved("preset=vit", "model.decoder=none").spec.decoder is None


@pytest.mark.parametrize(("values", "labels"), [([34.5], "[age]"), ([172, 2], "[height, age]")])
def test_labels_do_not_make_classes_of_large_measurements(values, labels, here):
    constant_row(values)
    with pytest.raises(InputError, match=f"reaches {values[0]}"):
        resolved("preset=vit", f"model.labels={labels}")


def test_a_box_that_four_sigmoids_predict_does_not_become_classes(here):
    constant_row([-1, -1, 1, 2], ending="Sigmoid")
    with pytest.raises(InputError, match="may be a measurement"):
        resolved("preset=imagenet")


@pytest.mark.parametrize(
    ("values", "name", "settings"),
    [
        ([1.4], "y", ["model.labels=[defect]"]),
        ([34.5], "y", ["model.decoder=classifier"]),
        ([-40, 45], "y", ["model.labels=[cat, dog]"]),
        (np.linspace(-5, 12, 10), "logits", []),
        (np.linspace(-5, 12, 1000), "y", []),
    ],
)
def test_real_logits_still_become_classes(values, name, settings, here):
    constant_row(values, name)
    assert predict("preset=vit", *settings)["classes"][0] == len(values) - 1


def test_values_that_may_be_probabilities_or_logits_need_an_explicit_setting(here):
    save_row_model(f"{POOLED} y = Clip(means, low, high)", 3, low=0.6, high=0.9)
    with pytest.raises(InputError, match=r"model\.softmax=false"):
        resolved("model.decoder=classifier")
    assert predict("model.decoder=classifier", "model.softmax=false")["scores"][0] == np.float32(
        0.6
    )


def save_map_model(body, shape, input_shape="3,32,32", **weights):
    """Save m.onnx, whose graph has this body and returns a map of this shape."""
    graph = f"(float[N,{input_shape}] x) => (float[N,{shape}] y) {{ {body} }}"
    networks.save(
        "m.onnx", graph, weights={key: np.asarray(value) for key, value in weights.items()}
    )


def pixels_by_class(*settings):
    """Run m.onnx as a segmenter, and return the number of pixels in each class."""
    classes = predict("model.decoder=semantic", *settings)["class_map"]
    assert classes.dtype == np.int16
    return dict(zip(*np.unique(classes, return_counts=True), strict=True))


KERNEL, BIAS = PRIMARIES[..., None, None], np.full(3, -5, "f4")


@pytest.mark.parametrize("ending", ["Identity", "Softmax"])
def test_a_segmenter_may_have_its_channels_last(ending, here):
    body = f"product = MatMul(x, w)\n sums = Add(product, b)\n y = {ending}(sums)"
    save_map_model(body, "32,32,3", "32,32,3", w=PRIMARIES, b=np.float32([0, 0, 2]))
    assert pixels_by_class() == {1: 64, 2: 960}


@pytest.mark.parametrize("ending", ["Identity", "Sigmoid"])
@pytest.mark.parametrize("shape", ["1,32,32", "32,32,1", "32,32"])
def test_a_map_with_one_channel_is_read_as_two_classes_or_as_depth(ending, shape, here):
    body = f"raw = Conv(x, k, b)\n value = {ending}(raw)\n y = Reshape(value, form)"
    save_map_model(body, shape, k=KERNEL[1:2], b=BIAS[:1], form=[-1, *map(int, shape.split(","))])
    assert pixels_by_class() == {0: 960, 1: 64}
    assert resolved("model.decoder=semantic", "model.labels=[leaf]").spec.model.labels == (
        "background",
        "leaf",
    )
    assert predict("model.decoder=depth")["depth_map"].shape == (32, 32)


@pytest.mark.parametrize(
    ("ending", "settings"), [("Sigmoid", []), ("Identity", ["model.multi_label=true"])]
)
def test_a_multi_label_segmenter_gives_no_class_to_a_pixel_whose_scores_are_low(
    ending, settings, here
):
    save_map_model(f"raw = Conv(x, k, b)\n y = {ending}(raw)", "3,32,32", k=KERNEL, b=BIAS)
    assert pixels_by_class(*settings) == {-1: 960, 1: 64}
