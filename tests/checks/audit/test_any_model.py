"""Audits of preprocessing functions in this process, and the fixes that they give."""

import io
import re

import cv2
import numpy as np
import onnxruntime
import pytest
from PIL import Image

from preproc_gen.checks.audit import run
from preproc_gen.checks.audit.diagnosis import add_pictures, diagnose, expected_spec
from preproc_gen.checks.audit.finding import CAUSES
from preproc_gen.checks.audit.fixes import fix_for
from preproc_gen.checks.audit.observation import Observation, observe
from preproc_gen.checks.audit.subject import NotAPreprocessor, ServedStep, Subject
from preproc_gen.checks.verify.executors import in_process
from preproc_gen.resolve.loading import spec_from
from preproc_gen.resolve.presets import preset_names
from preproc_gen.resolve.settings import Layer
from tests.support import ROOT, networks
from tests.support.graphs import DALI_PRESETS
from tests.support.opencv_model import preprocess

# For each variant of the letterbox: its options, the cause to be found, and words of the fix.
VARIANTS = {
    "stretch": ({"stretch": True}, "resize_rule", "scale = min(320 / height, 320 / width)"),
    "stride": ({"stride": 32}, "padding_sides", "cv2.copyMakeBorder"),
    "reflect": ({"border": "REFLECT_101"}, "border", "cv2.BORDER_CONSTANT"),
    "replicate": ({"border": "REPLICATE"}, "border", "cv2.BORDER_CONSTANT"),
    "wrap": ({"border": "WRAP"}, "border", "cv2.BORDER_CONSTANT"),
    "cubic": ({"kernel": "CUBIC"}, "filter", "cv2.INTER_LINEAR"),
    "area": ({"kernel": "AREA"}, "filter", "cv2.INTER_LINEAR"),
    "nearest": ({"kernel": "NEAREST"}, "filter", "cv2.INTER_LINEAR"),
}
DALI_WORDS = "interp_type|subpixel_scale|crop_mirror|fill_values|out_of_bounds|peek_|types\\.|fn\\."


def subject_of(function, backend="python"):
    return Subject("model", function, True, steps=[ServedStep("model", backend)])


def findings_for(subject, settings=None, pictures=None):
    """Audit a subject against some settings, which default to the Ultralytics preset."""
    observation = observe(subject)
    expected = expected_spec(
        observation, [Layer("the test", settings or {"preset": "ultralytics"})]
    )
    findings = diagnose(observation, expected, "the spec")
    if pictures:
        add_pictures(observation, expected, findings[:1], pictures)
    return findings


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_of_the_letterbox_is_reported_with_a_fix_for_opencv(name):
    options, cause, words = VARIANTS[name]
    (finding,) = findings_for(subject_of(lambda rgb: preprocess(rgb, **options)))
    assert finding.cause == cause and words in finding.fix


@pytest.mark.parametrize("effect", ["blur", "gamma", "mirror", "watermark", "high"])
def test_an_effect_with_no_known_cause_is_unexplained_with_a_size_and_a_picture(effect, tmp_path):
    subject = subject_of(lambda rgb: preprocess(rgb, effect=effect))
    findings = findings_for(subject, pictures=tmp_path)
    assert {finding.cause for finding in findings} == {"unexplained"} and min(findings[0].size) > 0
    assert np.asarray(Image.open(findings[0].picture)).std() > 10


def stretched(filter_name):
    return {"resize.mode": "stretch", "resize.filter": filter_name}


def pillow_stretch(rgb):
    return np.asarray(Image.fromarray(rgb).resize((96, 96), Image.Resampling.BILINEAR))


def float_stretch(rgb):
    """Stretch an image in floating point, as torch's `interpolate` does."""
    return cv2.resize(np.float32(rgb), (96, 96)) / 255


@pytest.mark.parametrize(
    ("function", "backend", "words"),
    [
        (pillow_stretch, "python", "resize with Pillow's image.resize(size, Image.Resampling.BICU"),
        (float_stretch, "python", "InterpolationMode.BICUBIC and antialias=True"),
        (pillow_stretch, "tensorrt", "resize with the cubic (a = -0.5) filter with antialiasing"),
    ],
)
def test_the_fix_fits_the_backend_and_the_library(function, backend, words):
    findings = findings_for(subject_of(function, backend), stretched("pillow_bicubic"))
    assert findings and all(words in finding.fix for finding in findings)


@pytest.mark.parametrize("filter_name", ["opencv_cubic", "pillow_bilinear", "opencv_nearest"])
def test_following_the_fix_for_onnx_removes_the_finding(filter_name, tmp_path):
    def resizer(attributes):
        graph = f"""(float[H,W,3] x) => (float[1,3,64,64] y) {{
            planes = Transpose <perm = [2, 0, 1]> (x)
            batch = Unsqueeze(planes, first)
            resized = Resize <{attributes}> (batch, , , sizes)
            y = Div(resized, white) }}"""
        weights = {"first": np.int64([0]), "sizes": np.int64([1, 3, 64, 64])}
        weights["white"] = np.array(255, np.float32)
        session = onnxruntime.InferenceSession(
            networks.save(tmp_path / "m.onnx", graph, None, weights)
        )
        return subject_of(lambda rgb: session.run(None, {"x": np.float32(rgb)})[0], "onnxruntime")

    (finding,) = findings_for(resizer('mode="linear"'), stretched(filter_name))
    attributes = finding.fix.partition("(opset 18) ")[2]
    assert findings_for(resizer(attributes), stretched(filter_name)) == []


@pytest.mark.parametrize(
    "library", ["opencv", "pillow", "torchvision", "onnx", None, "preproc-gen"]
)
def test_only_a_dali_step_is_told_to_pass_dali_arguments(library):
    observation = Observation(Subject("model", None, True, library=library), None)
    for preset in preset_names():
        spec = spec_from({"preset": preset})
        if spec.takes_photos and spec.tensor_channels == 3:
            causes = [cause for cause in CAUSES if spec.crop or cause != "crop_offset"]
            fixes = [fix_for(cause, observation, spec) for cause in causes]
            assert all(fixes) and not re.search(DALI_WORDS, " ".join(fixes))


def test_without_a_preset_the_presets_that_fit_are_named():
    report = run.audit(subject_of(lambda rgb: preprocess(rgb, stride=32)), [])
    assert (report.fitting_presets, report.findings) == (["yolov5", "yolov6", "yolov7"], [])


@pytest.mark.parametrize("shape", [(3, 32, 32), (64, 32, 32), (1000,)])
def test_a_model_that_returns_no_copy_of_the_image_is_refused(shape):
    with pytest.raises(NotAPreprocessor):
        observe(subject_of(lambda rgb: np.ones(shape)))


@pytest.mark.parametrize("name", DALI_PRESETS)
def test_each_preset_is_recognised_in_its_own_graph_by_a_few_ordinary_images(name):
    pipeline, sent = in_process(spec_from({"preset": name})), []

    def send(file):
        image = Image.open(io.BytesIO(file))
        sent.append((image.format, image.mode, image.size))
        return pipeline.run(file).pixels

    family = {"yolov5", "yolov6", "yolov7"}
    report = run.audit(Subject(name, send, False), [])
    assert set(report.fitting_presets) == (family if name in family else {name})
    assert len(sent) <= 50
    for file_format, mode, size in sent:
        assert file_format in ("JPEG", "PNG") and mode == "RGB"
        assert 16 <= min(size) <= max(size) <= 4096


def test_every_cause_is_documented():
    page = (ROOT / "docs/guides/audit.md").read_text()
    assert [cause for cause in CAUSES if f"`{cause}`" not in page] == []
