"""These tests run --from on small config files. tests/upstream compares with the libraries."""

import json
import sys

import pytest

from preproc_gen.resolve.flags import differences
from preproc_gen.resolve.loading import spec_from
from preproc_gen.resolve.resolution import resolve
from tests.support.commands import cli, refusal

RESNET = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "crop_pct": 0.875}
TIMM = {"pretrained_cfg": {"input_size": [3, 224, 224], "crop_pct": 0.95}}
FIXED_TIMM = {"pretrained_cfg": {"input_size": [3, 224, 224], "fixed_input_size": True}}
WITHOUT_CLASS = {
    "size": {"height": 96, "width": 96},
    "resample": 2,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
FIXED_CANVAS = {
    "image_processor_type": "RTDetrImageProcessor",
    "size": {"max_height": 480, "max_width": 480},
    "do_pad": True,
    "pad_size": {"height": 480, "width": 480},
}


@pytest.fixture(autouse=True)
def without_transformers(monkeypatch):
    """Make importing transformers fail, so that no test can run a processor."""
    monkeypatch.setitem(sys.modules, "transformers", None)


def write_config(folder, content, name="preprocessor_config.json"):
    """Write bytes or JSON to a config file, and return its path."""
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def spec_of(folder, content):
    """Return the spec that a processor's config resolves to."""
    return resolve([], write_config(folder, content)).spec


@pytest.mark.parametrize(
    ("content", "mode", "side", "canvas"),
    [
        ({"image_processor_type": "ViTImageProcessor", "size": 224}, "stretch", 224, (224, 224)),
        (WITHOUT_CLASS, "stretch", 96, (96, 96)),
        (RESNET, "not_smaller", 256, (224, 224)),
        (RESNET | {"size": 384}, "stretch", 384, (384, 384)),
        ({"image_processor": RESNET}, "not_smaller", 256, (224, 224)),
        ({"image_processor_type": "DetrImageProcessor"}, "not_smaller", 800, (-1, -1)),
        (TIMM, "not_smaller", 235, (224, 224)),
        (FIXED_TIMM | {"model_args": {"img_size": 112}}, "not_smaller", 128, (112, 112)),
    ],
)
def test_the_meaning_of_size_follows_the_processor_class(content, mode, side, canvas, tmp_path):
    spec = spec_of(tmp_path, content)
    assert (spec.resize.mode, spec.resize.height, spec.canvas) == (mode, side, canvas)


def test_mobilevit_gives_bgr_without_normalising(tmp_path):
    content = {
        "image_processor_type": "MobileViTImageProcessor",
        "size": {"shortest_edge": 288},
        "crop_size": {"height": 256, "width": 256},
        "do_flip_channel_order": True,
    }
    spec = spec_of(tmp_path, content)
    assert (spec.resize.mode, spec.resize.height, spec.canvas) == ("not_smaller", 288, (256, 256))
    assert (spec.tensor.color, spec.tensor.divide_by) == ("bgr", 255)
    assert (spec.tensor.mean, spec.tensor.std) == ((0, 0, 0), (1, 1, 1))


@pytest.mark.parametrize("family", ["ConditionalDetr", "DeformableDetr"])
def test_a_detr_variant_gets_the_detr_preset(family, tmp_path):
    size = {"shortest_edge": 800, "longest_edge": 1333}
    spec = spec_of(tmp_path, {"image_processor_type": f"{family}ImageProcessor", "size": size})
    assert not differences(spec_from({"preset": "detr"}), spec)


def test_a_fixed_canvas_is_padded_at_the_bottom_and_the_right(tmp_path):
    spec = spec_of(tmp_path, FIXED_CANVAS)
    assert (spec.resize.mode, spec.canvas) == ("not_larger", (480, 480))
    assert (spec.pad.sides, spec.pad.fill, spec.pad.after_normalize) == (
        "one-sided",
        (0, 0, 0),
        True,
    )


def test_verbose_prints_what_was_read_and_what_was_assumed(here):
    lines = cli("generate", "--verbose", "--from", write_config(here, RESNET)).stdout.splitlines()
    (read,) = [line for line in lines if line.startswith("Read:")]
    (assumed,) = [line for line in lines if line.startswith("Assumed:")]
    assert "crop_pct = 0.875" in read and "resample = 3" in assumed


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("0.875", "875e-3, // as trained").encode(),
    ],
)
def test_a_file_as_editors_save_it_gives_the_same_spec(encode, tmp_path):
    clean = spec_of(tmp_path, RESNET)
    assert spec_of(tmp_path, encode(json.dumps(RESNET, indent=2))) == clean


def test_a_file_that_a_newer_one_contradicts_is_refused(here):
    write_config(here, {"image_processor": RESNET | {"size": 384}}, "processor_config.json")
    message = refusal("generate", "--from", write_config(here, RESNET))
    assert "has size = 224" in message and "processor_config.json beside it has 384" in message


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (RESNET | {"resample": 4}, "resample = 4 is not supported"),
        (RESNET | {"do_flip_channel_order": True}, "unknown setting do_flip_channel_order"),
        (RESNET | {"image_meen": 0.5}, "Did you mean 'image_mean'?"),
        (RESNET | {"auto_map": {"AutoImageProcessor": "mine.Processor"}}, "never runs"),
        (FIXED_CANVAS | {"pad_size": 512}, "pad_size = 512 is not supported"),
        (FIXED_CANVAS | {"do_center_crop": True}, "has no crop"),
        ({"image_processor_type": "MobileViTImageProcessor"}, "smaller than the crop"),
        ({"image_processor_type": "NovelImageProcessor"}, "'NovelImageProcessor' are not built in"),
        ({"image_processor_type": "NovelImageProcessor"}, "takes 7.4 GB"),
        ({"size": 224}, "does not name its processor class"),
        (WITHOUT_CLASS | {"size": 96}, "'size' depends on the class"),
        ({"architectures": ["ViTModel"]}, "preprocessor_config.json beside it"),
        ({"input_size": [1, 28, 28]}, "three channels"),
        (TIMM | {"model_args": {"in_chans": 1}}, "three channels"),
        ({"input_size": [3, 8, 8], "crop_mode": "border"}, 'crop_mode = "border" is not supported'),
        (b'{"size": 224, "size": 384}', "'size' appears twice"),
        (b"<html>", "not valid JSON"),
    ],
)
def test_an_unsupported_config_is_refused_and_nothing_is_written(content, expected, here):
    assert expected in refusal("generate", "--from", write_config(here, content))
    assert not (here / "model_repository").exists()
