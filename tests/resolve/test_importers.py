"""--from on small files. tests/upstream runs it on real ones, against the real processors."""

import json

import pytest

from preproc_gen.resolve.resolution import resolve
from tests.support.commands import cli, refusal

RESNET = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "crop_pct": 0.875}
TIMM = {"pretrained_cfg": {"input_size": [3, 224, 224], "crop_pct": 0.95}}


def written(folder, content):
    path = folder / "preprocessor_config.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


@pytest.mark.parametrize(
    ("content", "mode", "side", "canvas"),
    [
        ({"size": 224}, "stretch", 224, (224, 224)),
        (RESNET, "not_smaller", 256, (224, 224)),
        (RESNET | {"size": 384}, "stretch", 384, (384, 384)),
        ({"image_processor_type": "DetrImageProcessor"}, "not_smaller", 800, (-1, -1)),
        (TIMM, "not_smaller", 235, (224, 224)),
    ],
)
def test_a_size_means_what_its_class_takes_it_to(content, mode, side, canvas, tmp_path):
    spec = resolve([], written(tmp_path, content)).spec
    assert (spec.resize.mode, spec.resize.height, spec.canvas) == (mode, side, canvas)


def test_it_prints_what_it_read_and_what_it_assumed(here):
    read, assumed = cli("generate", "--from", written(here, RESNET)).stdout.splitlines()[:2]
    assert read.startswith("Read from") and "crop_pct = 0.875" in read
    assert assumed.startswith("Assumed:") and "resample = 3" in assumed


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("0.875", "875e-3, // as trained").encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_spec(form, tmp_path):
    clean = resolve([], written(tmp_path, RESNET)).spec
    assert resolve([], written(tmp_path, form(json.dumps(RESNET, indent=2)))).spec == clean


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (RESNET | {"resample": 4}, "cannot express resample = 4"),
        (RESNET | {"do_flip_channel_order": True}, "cannot express do_flip_channel_order"),
        (RESNET | {"image_meen": 0.5}, "Did you mean 'image_mean'?"),
        ({"size": 224, "do_pad": True, "pad_size": 256}, "cannot express pad_size"),
        ({"image_processor_type": "NovelImageProcessor"}, "'NovelImageProcessor' are not known"),
        ({"architectures": ["ViTModel"]}, "preprocessor_config.json beside it"),
        ({"input_size": [1, 28, 28]}, "three channels"),
        ({"input_size": [3, 8, 8], "crop_mode": "border"}, "cannot express crop_mode"),
        (b'{"size": 224, "size": 384}', "'size' appears twice"),
        (b"<html>", "not valid JSON"),
    ],
)
def test_what_cannot_be_expressed_is_refused_not_dropped(content, expected, here):
    assert expected in refusal("generate", "--from", written(here, content))
    assert not (here / "model_repository").exists()
