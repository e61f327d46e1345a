"""Heads as they are really exported: quantised, calibrated, channels last, or with one logit."""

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
    return resolve(list(map(assignment_layer, ["model.path=m.onnx", *settings])))


def answer(*settings, image=GREEN_CORNER):
    found = resolved(*settings)
    inputs = reference_inputs(found.spec, preprocess(found.spec, image))
    outputs = run_network(found.network.session, found.spec.model, [inputs])
    return decode_outputs(found.spec, outputs, inputs["geometry"], {})


def rows(body, width, name="y", **weights):
    graph = f"(float[N,3,32,32] x) => (float[N,{width}] {name}) {{ {body} }}"
    networks.save("m.onnx", graph, weights={key: np.float32(each) for key, each in weights.items()})


class Noise(CalibrationDataReader):
    def __init__(self):
        self._left = [{"x": np.full((1, 3, 32, 32), each, "f4")} for each in (-2, 0, 2.6)]

    def get_next(self):
        return self._left.pop() if self._left else None


def quantise(way):
    if way == "dynamic":
        quantize_dynamic("m.onnx", "m.onnx")
    else:
        quantize_static("m.onnx", "m.onnx", Noise(), QuantFormat[way])


@pytest.mark.parametrize("way", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("ending", ["Softmax", "Identity"])
def test_a_quantised_classifier_gets_one_softmax(way, ending, here):
    bias = np.where(np.arange(300) == 7, np.log(4 * 299), 0)
    body = f"{POOLED} product = MatMul(means, w)\n sums = Add(product, b)\n y = {ending}(sums)"
    rows(body, 300, w=np.full((3, 300), 1e-4), b=bias)
    quantise(way)
    found = answer("preset=imagenet")
    assert (found["classes"][0], found["scores"][0]) == (7, pytest.approx(0.8, abs=0.02))


@pytest.mark.parametrize("way", ["QDQ", "QOperator"])
def test_quantised_features_stay_features(way, here):
    body = "a = Conv(x, k)\n b = Relu(a)\n c = GlobalAveragePool(b)\n y = Flatten(c)"
    rows(body, 48, k=np.random.default_rng(0).normal(size=(48, 3, 1, 1)))
    quantise(way)
    assert answer("preset=imagenet")["vector"].shape == (48,)


@pytest.mark.parametrize("name", ["logits", "y"])
@pytest.mark.parametrize("ending", ["Div(raw, t)", "Mul(raw, t)"])
def test_calibrated_logits_stay_logits(name, ending, here):
    rows(f"{POOLED} raw = MatMul(means, w)\n {name} = {ending}", 3, name, w=PRIMARIES, t=1.5)
    found = answer("preset=imagenet", image=np.full((32, 32, 3), (0, 255, 0), np.uint8))
    assert found["classes"][0] == 1 and found["scores"].sum() == pytest.approx(1)


def test_a_measurement_is_no_score(here):
    rows(f"{POOLED} y = Gemm(means, w, b)", 1, w=[[1], [1], [1]], b=[34])
    with pytest.raises(InputError, match="may be a measurement"):
        resolved("preset=imagenet")
    rows(f"{POOLED} y = Gemm(means, w, b)", 1, w=[[0.1], [0.1], [0.1]], b=[1])
    assert "on the preset's word alone" in str(resolved("preset=imagenet").notes)


def test_values_that_may_be_chances_or_logits_are_refused_until_told(here):
    rows(f"{POOLED} y = Clip(means, low, high)", 3, low=0.6, high=0.9)
    with pytest.raises(InputError, match=r"model\.softmax=false"):
        resolved("model.decoder=classifier")
    assert answer("model.decoder=classifier", "model.softmax=false")["scores"][0] == np.float32(0.6)


def maps(body, shape, takes="3,32,32", **weights):
    graph = f"(float[N,{takes}] x) => (float[N,{shape}] y) {{ {body} }}"
    networks.save("m.onnx", graph, weights={key: np.asarray(each) for key, each in weights.items()})


def pixels_by_class(*settings):
    classes = answer("model.decoder=semantic", *settings)["class_map"]
    assert classes.dtype == np.int16
    return dict(zip(*np.unique(classes, return_counts=True), strict=True))


KERNEL, BIAS = PRIMARIES[..., None, None], np.full(3, -5, "f4")


@pytest.mark.parametrize("ending", ["Identity", "Softmax"])
def test_a_segmenter_with_its_channels_last(ending, here):
    body = f"product = MatMul(x, w)\n sums = Add(product, b)\n y = {ending}(sums)"
    maps(body, "32,32,3", "32,32,3", w=PRIMARIES, b=np.float32([0, 0, 2]))
    assert pixels_by_class() == {1: 64, 2: 960}


@pytest.mark.parametrize("ending", ["Identity", "Sigmoid"])
@pytest.mark.parametrize("shape", ["1,32,32", "32,32,1", "32,32"])
def test_a_segmenter_with_one_value_a_pixel(ending, shape, here):
    body = f"raw = Conv(x, k, b)\n value = {ending}(raw)\n y = Reshape(value, form)"
    maps(body, shape, k=KERNEL[1:2], b=BIAS[:1], form=[-1, *map(int, shape.split(","))])
    assert pixels_by_class() == {0: 960, 1: 64}
    assert resolved("model.decoder=semantic", "model.labels=[leaf]").spec.model.labels == (
        "background",
        "leaf",
    )
    assert answer("model.decoder=depth")["depth_map"].shape == (32, 32)
    assert "--decoder depth" not in str(resolved().notes)


@pytest.mark.parametrize(
    ("ending", "told"), [("Sigmoid", []), ("Identity", ["model.multi_label=true"])]
)
def test_a_sigmoid_for_each_class_leaves_the_rest_without_one(ending, told, here):
    maps(f"raw = Conv(x, k, b)\n y = {ending}(raw)", "3,32,32", k=KERNEL, b=BIAS)
    assert pixels_by_class(*told) == {-1: 960, 1: 64}
