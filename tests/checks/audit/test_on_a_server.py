"""Audits of hand-written models and ensembles on a real Triton."""

import numpy as np
import pytest

from preproc_gen.client import Client
from preproc_gen.client.connection import Connection
from preproc_gen.serving.server.local import LocalServer
from tests.support import handwritten, networks
from tests.support.commands import cli, cli_json, generate, refusal
from tests.support.images import encoded, noise

pytestmark = pytest.mark.slow

FILE = "data_type: TYPE_UINT8 dims: [-1]"
RAW = "data_type: TYPE_UINT8 dims: [-1, -1, 3]"
TENSOR = "data_type: TYPE_FP32 dims: [3, -1, -1]"
# All of these letterbox correctly.
SIGNATURES = {
    "plain": {},
    "bytes_unbatched_half": {
        "source": "data_type: TYPE_STRING dims: [1]",
        "result": "data_type: TYPE_FP16 dims: [3, 320, 320]",
        "batch_size": 0,
    },
    "raw_hwc_uint8": {"source": RAW, "result": RAW},
    "raw_of_one_size": {"source": "data_type: TYPE_UINT8 dims: [360, 640, 3]"},
}
# For each ONNX step: its graph, and the config of its input and its output.
ONNX_STEPS = {
    # Its three scores could be an image by their shape in the config.
    "classifier": (
        """(float[N,3,H,W] x) => (float[N,1,1,3] y) {
            pooled = GlobalAveragePool(x)
            y = Transpose <perm = [0, 2, 3, 1]> (pooled) }""",
        TENSOR,
        "data_type: TYPE_FP32 dims: [1, 1, 3]",
    ),
    "enhancer": ("(float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Sin(x) }", TENSOR, TENSOR),
    # It divides by 128, where 255 is expected.
    "normalize": (
        """(uint8[N,H,W,3] x) => (float[N,3,H,W] y) {
            planes = Transpose <perm = [0, 3, 1, 2]> (x)
            levels = Cast <to = 1> (planes)
            divisor = Constant <value_float = 128.0> ()
            y = Div(levels, divisor) }""",
        RAW,
        TENSOR,
    ),
}
SCORES = ONNX_STEPS["classifier"][2]


def add_ensembles(repository):
    def add(name, steps, outputs):
        handwritten.add_ensemble(repository, name, steps, {"photo": FILE}, outputs)

    def step(model, source, target):
        if model in ONNX_STEPS:
            return model, {"x": source}, {"y": target}
        return model, {"in": source}, {"out": target}

    # The steps are listed backwards, which Triton allows.
    steps = [step("classifier", "pixels", "scores"), step("plain", "photo", "pixels")]
    add("simple", steps, {"scores": SCORES})
    steps = [step("plain", "photo", "pixels"), step("enhancer", "pixels", "better")]
    add("image_to_image", steps, {"better": TENSOR})
    # The inner ensemble and the outer one both have a tensor named `pixels`.
    steps = [step("cubic_uint8", "photo", "pixels"), step("normalize", "pixels", "tensor")]
    add("inner", steps, {"tensor": TENSOR})
    inner = "inner", {"photo": "photo"}, {"tensor": "pixels"}
    add("nested", [inner, step("classifier", "pixels", "scores")], {"scores": SCORES})
    steps = [step("plain", "photo", "first"), step("classifier", "first", "a")]
    steps += [
        ("faulty_dali", {"FILE": "photo"}, {"TENSOR": "second"}),
        step("classifier", "second", "b"),
    ]
    add("two_branches", steps, {"a": SCORES, "b": SCORES})
    only_network = [step("classifier", "photo", "scores")]
    handwritten.add_ensemble(
        repository, "no_steps", only_network, {"photo": TENSOR}, {"scores": SCORES}
    )


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    model = networks.colour_classifier(tmp_path_factory.mktemp("network") / "m.onnx")
    generate(
        repository, "generated", "--model", model, "--stretch", "--color=bgr", "--engine=python"
    )
    for name, options in SIGNATURES.items():
        handwritten.add_opencv(repository, name, **options)
    handwritten.add_opencv(repository, "cubic_uint8", result=RAW, kernel="CUBIC")
    faults = ["channel_order", "normalization", "fill", "padding_sides"]
    handwritten.add_dali(repository, "faulty_dali", handwritten.letterbox(faults))
    for name, (graph, source, result) in ONNX_STEPS.items():
        (repository / name / "1").mkdir(parents=True)
        networks.save(repository / name / "1/model.onnx", graph)
        (repository / name / "config.pbtxt").write_text(
            'backend: "onnxruntime" max_batch_size: 1 '
            f'input {{ name: "x" {source} }} output {{ name: "y" {result} }}'
        )
    add_ensembles(repository)
    with LocalServer(repository) as server:
        yield server.url


def audit(url, model, *flags, status):
    return cli_json("audit", "--url", url, "--model", model, *flags, status=status)


def fixes(report):
    """Return the fix of each finding in a JSON report, by its cause."""
    return {finding["cause"]: finding["cure"] for finding in report["findings"]}


@pytest.mark.parametrize("model", list(SIGNATURES)[1:])
def test_a_correct_model_has_no_finding_whatever_its_signature(url, model):
    assert audit(url, model, "--preset=ultralytics", status=0)["findings"] == []


@pytest.mark.parametrize("ensemble", ["simple", "image_to_image"])
def test_an_ensembles_preprocessing_is_found_and_its_network_is_left_out(url, ensemble):
    report = audit(url, ensemble, status=0)
    assert report["steps"] == [{"name": "plain", "backend": "python", "library": "opencv"}]
    assert report["fitting_presets"] == ["ultralytics"]


def test_each_step_of_a_nested_ensemble_gets_the_fix_for_its_own_library(url):
    text = cli("audit", "--url", url, "--model=nested", "--preset=ultralytics", status=1).stdout
    assert "cubic_uint8 (python), then normalize (onnxruntime)" in text and "2 differences" in text
    assert "in 'cubic_uint8', resize with cv2.resize(" in text
    assert "in 'normalize', use a Sub of 0 and then a Div by 255" in text


def test_the_user_chooses_between_two_branches(url):
    command = ["audit", "--url", url, "--model=two_branches"]
    assert "first, second. Choose one with --output-name" in refusal(*command)
    report = audit(url, "two_branches", "--output-name=second", "--preset=ultralytics", status=1)
    assert fixes(report)["channel_order"] == "pass output_type=types.RGB to the decoder"


def test_a_generated_pipeline_is_fixed_through_its_spec(url, here):
    settings = here / "preprocessor_config.json"
    settings.write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": 32, "resample": 2,'
        ' "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}'
    )
    report = fixes(audit(url, "generated", "--from", settings, status=1))
    assert sorted(report) == ["antialias", "channel_order", "normalization"]
    assert report["channel_order"] == 'generate the pipeline with tensor.color: "rgb"'


def test_an_explicit_size_and_library_are_used(url):
    report = audit(url, "plain", "--preset=ultralytics", "--size=640", "--library=dali", status=1)
    assert fixes(report) == {"resize_rule": 'pass mode="not_larger" and size=(640, 640) to resize'}


def test_the_written_spec_replaces_the_model(url, here):
    audit(url, "faulty_dali", "--write-spec", "observed.yaml", status=1)
    assert audit(url, "faulty_dali", "observed.yaml", status=0)["findings"] == []
    generate("models", "replacement", "observed.yaml")
    file = encoded(noise(333, 500))
    original = Connection(url).infer("faulty_dali", {"FILE": np.frombuffer(file, np.uint8)[None]})
    (replacement,) = Client.local("models").preprocess(file)
    # The model divides by a std of about 57, so this allows an error of one grey level.
    assert np.abs(replacement.pixels - original["TENSOR"][0]).max() * 57 <= 1.01


@pytest.mark.parametrize("model", ["classifier", "no_steps", "generated_postprocess"])
def test_a_model_or_ensemble_that_does_not_preprocess_is_refused(url, model):
    assert "not an image preprocessor" in refusal("audit", "--url", url, "--model", model)


def test_a_misspelt_model_or_tensor_gets_the_nearest_name(url):
    assert "'plain'" in refusal("audit", "--url", url, "--model", "plian", status=3)
    assert "'out'" in refusal("audit", "--url", url, "--model", "plain", "--output-name", "outs")
