import io

import numpy as np
import pytest
from PIL import Image

from preproc_gen.checks.audit import run
from preproc_gen.checks.audit.finding import CAUSES
from preproc_gen.checks.audit.observation import observe
from preproc_gen.checks.audit.subject import Subject
from preproc_gen.checks.verify.executors import in_process
from preproc_gen.client.connection import Connection
from preproc_gen.resolve.loading import spec_from
from preproc_gen.serving.server.local import LocalServer
from tests.support import ROOT, handwritten
from tests.support.commands import cli_json, generate, refusal
from tests.support.graphs import DALI_PRESETS
from tests.support.images import encoded, noise

pytestmark = pytest.mark.slow

RAW = "data_type: TYPE_UINT8 dims: [-1, -1, 3]"
CORRECT = {
    "plain": {},
    "bytes_unbatched": {"source": "data_type: TYPE_STRING dims: [1]", "batch_size": 0},
    "raw_hwc_uint8": {"source": RAW, "result": RAW},
    "raw_of_one_size": {"source": "data_type: TYPE_UINT8 dims: [360, 640, 3]"},
    "half_precision": {"result": "data_type: TYPE_FP16 dims: [3, 320, 320]"},
}
DIFFERENT = {
    "stretch": ({"stretch": True}, "resize_rule"),
    "stride": ({"stride": 32}, "padding_sides"),
    "reflect": ({"border": "REFLECT_101"}, "border"),
    "replicate": ({"border": "REPLICATE"}, "border"),
    "wrap": ({"border": "WRAP"}, "border"),
    "cubic": ({"kernel": "CUBIC"}, "filter"),
    "area": ({"kernel": "AREA"}, "filter"),
    "nearest": ({"kernel": "NEAREST"}, "filter"),
}
STRANGE = ("blur", "gamma", "mirror", "watermark", "high")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    models = CORRECT | {name: options for name, (options, _) in DIFFERENT.items()}
    models |= {effect: {"effect": effect} for effect in STRANGE}
    models |= {
        "constant": {"answer": "constant"},
        "features": {"answer": "features", "result": "data_type: TYPE_FP32 dims: [-1, -1, -1]"},
        "logits": {"result": "data_type: TYPE_FP32 dims: [1000]"},
        "tokens": {"source": "data_type: TYPE_INT64 dims: [128]"},
    }
    for name, options in models.items():
        handwritten.add_opencv(repository, name, **options)
    faults = ["channel_order", "normalization", "fill", "padding_sides"]
    handwritten.add_dali(repository, "peculiar", handwritten.letterbox(faults))
    with LocalServer(repository) as server:
        yield server.url


def audit(url, model, *flags, status):
    return cli_json("audit", "--url", url, "--model", model, *flags, status=status)


@pytest.mark.parametrize("model", CORRECT)
def test_a_correct_model_has_no_finding_whatever_its_signature(url, model):
    assert audit(url, model, "--preset=ultralytics", status=0)["findings"] == []


@pytest.mark.parametrize("model", DIFFERENT)
def test_another_rule_is_named(url, model):
    findings = audit(url, model, "--preset=ultralytics", status=1)["findings"]
    assert [finding["cause"] for finding in findings] == [DIFFERENT[model][1]]


@pytest.mark.parametrize("model", STRANGE)
def test_what_fits_no_cause_is_unexplained_with_a_size_and_a_picture(url, model, tmp_path):
    report = audit(url, model, "--preset=ultralytics", "--pictures", tmp_path, status=1)
    assert {finding["cause"] for finding in report["findings"]} == {"unexplained"}
    assert report["fitting_presets"] == []
    finding = report["findings"][0]
    assert finding["size"]["width"] > 0
    assert np.asarray(Image.open(finding["picture"])).std() > 10


def test_without_a_preset_it_names_those_that_fit(url):
    assert audit(url, "plain", status=0)["fitting_presets"] == ["ultralytics"]
    assert audit(url, "stride", status=0)["fitting_presets"] == ["yolov5", "yolov6", "yolov7"]


def test_a_typed_size_is_held_against_the_model(url):
    findings = audit(url, "plain", "--preset=ultralytics", "--size=640", status=1)["findings"]
    assert [finding["cause"] for finding in findings] == ["resize_rule"]


def test_an_imported_file_sets_what_is_expected(url, here):
    settings = here / "preprocessor_config.json"
    settings.write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": 320, "resample": 2,'
        ' "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}'
    )
    findings = audit(url, "stretch", "--from", settings, status=1)["findings"]
    causes = {finding["cause"] for finding in findings}
    assert "normalization" in causes
    assert "resize_rule" not in causes


def test_the_written_spec_replaces_the_model(url, here):
    audit(url, "peculiar", "--write-spec", "found.yaml", status=1)
    assert audit(url, "peculiar", "found.yaml", status=0)["findings"] == []
    generate("models", "replacement", "found.yaml")
    file = np.frombuffer(encoded(noise(333, 500)), np.uint8)[None]
    theirs = Connection(url).infer("peculiar", {"FILE": file})["TENSOR"]
    with LocalServer(here / "models") as server:
        ours = Connection(server.url).infer("replacement", {"image": file})["pixels"]
    assert np.abs(ours - theirs).max() * 57 <= 1.01


@pytest.mark.parametrize("model", ["constant", "features", "logits", "tokens"])
def test_a_model_that_is_no_preprocessor_is_refused(url, model):
    assert "not an image preprocessor" in refusal("audit", "--url", url, "--model", model)


def test_a_misspelt_model_or_tensor_gets_the_nearest_name(url):
    assert "'plain'" in refusal("audit", "--url", url, "--model", "plian", status=3)
    assert "'out'" in refusal("audit", "--url", url, "--model", "plain", "--output-name", "outs")


def test_probes_are_few_valid_and_of_ordinary_size():
    spec = spec_from({})
    pipeline, sent = in_process(spec), []
    observe(Subject("spy", lambda file: sent.append(file) or pipeline.run(file).pixels, False))
    assert 0 < len(sent) <= 50
    for file in sent:
        image = Image.open(io.BytesIO(file))
        image.load()
        assert (image.format in ("JPEG", "PNG"), image.mode) == (True, "RGB")
        assert 16 <= min(image.size) <= max(image.size) <= 4096


@pytest.mark.parametrize("name", DALI_PRESETS)
def test_each_preset_is_recognised_in_its_own_graph(name):
    spec = spec_from({"preset": name})
    pipeline = in_process(spec)
    report = run.audit(Subject(name, lambda file: pipeline.run(file).pixels, False), [])
    family = {"yolov5", "yolov6", "yolov7"}
    assert set(report.fitting_presets) == (family if name in family else {name})


def test_every_cause_is_documented():
    page = (ROOT / "docs/guides/audit.md").read_text()
    assert [cause for cause in CAUSES if f"`{cause}`" not in page] == []
