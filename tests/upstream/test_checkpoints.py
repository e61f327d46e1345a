"""These tests serve small checkpoint folders, and compare with transformers' pipelines and timm."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf

import preproc_gen
from preproc_gen.client import Client
from preproc_gen.models.hub import exporting, torch_models
from preproc_gen.reference.scene import scene
from tests.support import exhaustive
from tests.support.commands import cli, refusal, snapshot
from tests.upstream import small_models

GENERATE = ("generate", "--engine=python", "--name=model", "--force", "--model=checkpoint")
PHOTOS = [Image.fromarray(scene(120, 200, 1)), Image.fromarray(255 - scene(170, 110, 2) // 2)]


def photos_of_size(side):
    """Return photos that need no resizing. The engine's resize may differ by one grey level."""
    return [photo.resize((side, side)) for photo in PHOTOS]


@pytest.fixture(autouse=True)
def folder(here, monkeypatch):
    """Return where the checkpoint goes, and give the test an empty cache of exports."""
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", here / "cache")
    return here / "checkpoint"


def serve(*flags):
    """Generate a pipeline from the checkpoint, and return a client that runs it in process."""
    cli(*GENERATE, *flags)
    return Client.local("model_repository")


def pipeline(task, folder):
    """Return transformers' pipeline, with the processor that resizes with Pillow."""
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return transformers.pipeline(task, str(folder), image_processor=processor)


def assert_same_classes(results, expected_results):
    scores = [{entry["label"]: entry["score"] for entry in result} for result in expected_results]
    assert scores[0] != pytest.approx(scores[1], abs=2e-3), "the photos should score differently"
    for result, expected in zip(results, scores, strict=True):
        actual = dict(zip(result.labels, result.scores.tolist(), strict=True))
        assert actual == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize("name", ["resnet", *map(exhaustive, ["swin", "efficientnet"])])
def test_a_classifier_equals_the_pipeline(name, folder):
    small_models.save(getattr(small_models, name), folder)
    assert_same_classes(serve().classify(PHOTOS), pipeline("image-classification", folder)(PHOTOS))


def test_an_export_follows_the_weights_and_names_no_local_path(folder, here, monkeypatch):
    small_models.save(small_models.vit, folder)
    weights = folder / "model.safetensors"
    before = weights.stat()
    cli(*GENERATE, f"--model={folder}")
    local_paths = [str(here), sys.prefix, str(Path(preproc_gen.__file__).parent)]
    for name, content in snapshot("model_repository").items():
        assert not [path for path in local_paths if path.encode() in content], name

    # Only the content changes: the size and the date stay the same.
    small_models.save(small_models.vit, folder, seed=1)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert weights.stat().st_size == before.st_size
    assert_same_classes(serve().classify(PHOTOS), pipeline("image-classification", folder)(PHOTOS))

    monkeypatch.delattr(exporting, "export")
    spec = {"name": "cached", "engine": "python", "model": {"path": folder}}
    assert preproc_gen.generate(spec) == "cached"


def test_a_timm_folder_gives_its_scores_and_label_names(folder):
    torch.manual_seed(0)
    model = timm.create_model("test_vit", num_classes=3, depth=1, img_size=32).eval()
    torch.nn.init.normal_(model.head.weight)
    labels = ["ant", "bee", "cat"]
    save_for_hf(model, folder, model_config={"label_names": labels})
    reloaded = timm.create_model(f"local-dir:{folder}")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(reloaded))
    scores = model(torch.stack([*map(transform, PHOTOS)])).softmax(1).tolist()
    expected = [
        [{"label": label, "score": score} for label, score in zip(labels, row, strict=True)]
        for row in scores
    ]
    assert_same_classes(serve().classify(PHOTOS), expected)


def assert_same_detections(result, expected, photo, box_scale=(1, 1)):
    """Find each expected detection in the result. Scores that nearly tie may come in any order."""
    assert len(expected) >= 4
    for entry in expected:
        # The pipeline cuts its coordinates to whole numbers, and does not clip them.
        box = (np.tile(box_scale, 2) * list(entry["box"].values())).clip(0, photo.size * 2)
        has_same_box = np.abs(result.boxes - box).max(axis=1) < max(box_scale) + 0.05
        has_same_score = np.abs(result.scores - entry["score"]) < 1e-3
        has_same_label = np.array(result.labels) == entry["label"]
        assert (has_same_box & has_same_score & has_same_label).any(), entry


@pytest.mark.parametrize(
    "name", ["detr", *map(exhaustive, ["deformable_detr", "yolos", "rt_detr"])]
)
def test_a_detector_equals_the_pipeline(name, folder):
    small_models.save(getattr(small_models, name), folder)
    client, detect = serve(), pipeline("object-detection", folder)
    for photo in PHOTOS:
        (result,) = client.detect(photo, score_threshold=0)
        assert_same_detections(result, detect(photo, threshold=0), photo)


def test_boxes_on_a_fixed_canvas_are_fractions_of_the_canvas_as_in_training(folder):
    small_models.save(small_models.conditional_detr_on_a_fixed_canvas, folder)
    client, detect = serve(), pipeline("object-detection", folder)
    for photo in PHOTOS:
        # A box around the whole photo shows what the training targets were fractions of.
        whole_photo = {"bbox": [0, 0, *photo.size], "category_id": 0, "area": 1}
        annotations = {"image_id": 0, "annotations": [whole_photo]}
        targets = detect.image_processor(photo, annotations=annotations)["labels"]
        fractions = np.asarray(targets[0]["boxes"])[0, 2:]
        assert min(fractions) < 0.7
        # The pipeline ignores the padding, and so squeezes its boxes by those fractions.
        (result,) = client.detect(photo, score_threshold=0)
        assert_same_detections(result, detect(photo, threshold=0), photo, 1 / fractions)


def test_a_segmenter_equals_the_pipeline(folder):
    small_models.save(small_models.segformer, folder)
    client, segment = serve(), pipeline("image-segmentation", folder)
    segment_counts = []
    for photo in photos_of_size(64):
        (result,) = client.segment(photo)
        segments = segment(photo)
        segment_counts.append(len(segments))
        for entry in segments:
            class_number = ["ant", "bee", "cat"].index(entry["label"])
            agrees = (result.classes == class_number) == (np.array(entry["mask"]) > 0)
            assert agrees.mean() > 0.999
    assert max(segment_counts) > 1


def test_depth_anything_equals_the_pipeline_at_any_size(folder):
    small_models.save(small_models.depth_anything, folder)
    client, estimate = serve(), pipeline("depth-estimation", folder)
    for photo in PHOTOS:
        (result,) = client.depth(photo)
        expected = estimate(photo)["predicted_depth"].numpy()
        assert result.values.shape == expected.shape
        # The pipeline enlarges the map with a bicubic filter, and the decoder with a bilinear one.
        assert np.abs(result.values - expected).mean() < 0.02 * expected.std()


def test_dinov2_equals_the_pipeline(folder):
    small_models.save(small_models.dinov2, folder)
    photos = photos_of_size(32)
    expected = np.vstack(pipeline("image-feature-extraction", folder)(photos, pool=True))
    assert np.abs(expected[0] - expected[1]).max() > 0.01
    assert serve().embed(photos) == pytest.approx(expected, abs=1e-4)


def test_a_backbone_without_a_pooler_gives_the_class_token_of_the_whole_image(folder):
    small_models.save(small_models.vit_mae, folder)
    photos = photos_of_size(32)
    extract = pipeline("image-feature-extraction", folder)
    photos = photos_of_size(32)
    extract.model.config.mask_ratio = 0.0
    expected = np.vstack(extract(photos))[:, 0]
    assert np.abs(expected[0] - expected[1]).max() > 0.01
    assert serve().embed(photos) == pytest.approx(expected, abs=1e-4)


def test_a_backbone_without_a_pooler_or_a_class_token_is_refused(folder):
    model, processor = small_models.segformer()
    for part in (transformers.SegformerModel(model.config), processor):
        part.save_pretrained(folder)
    assert "neither a trained pooler nor a class token" in refusal(*GENERATE)


def test_clip_embeds_without_labels_and_classifies_with_them(folder, here):
    small_models.save(small_models.clip, folder)
    assert "Only the image encoder" in cli(*GENERATE).stdout
    assert Client.local("model_repository").embed(PHOTOS).shape == (2, 8)

    classify = pipeline("zero-shot-image-classification", folder)
    labels = here / "prompts.txt"
    for prompts in (["a cat", "two dogs asleep", "sky"], ["day", "night"]):
        labels.write_text("\n".join(prompts))
        expected = classify(PHOTOS, candidate_labels=prompts, hypothesis_template="{}")
        assert_same_classes(serve("--labels", labels).classify(PHOTOS), expected)

    for text, reason in (("a cat", "at least two"), ("sky\n" + "long " * 30, "Shorten it")):
        labels.write_text(text)
        assert reason in refusal(*GENERATE, "--labels", labels)
    labels.write_text("day\nnight")
    (folder / "tokenizer.json").unlink()
    assert "has no tokenizer" in refusal(*GENERATE, "--labels", labels)


def test_an_export_that_differs_is_refused_and_not_kept(folder, here, monkeypatch):
    small_models.save(small_models.resnet, folder)
    # The planted fault: every attempt yields the export of other weights.
    faulty_path, write_onnx = here / "faulty.onnx", exporting._write_onnx

    def write_faulty_onnx(module, task, inputs, strict, path):
        if not faulty_path.exists():
            faulty = torch_models.ModelWithHead(small_models.resnet()[0], task.outputs).eval()
            write_onnx(faulty, task, inputs, False, faulty_path)
        shutil.copy(faulty_path, path)

    monkeypatch.setattr(exporting, "_write_onnx", write_faulty_onnx)
    assert "differs from the original's" in refusal(*GENERATE)
    assert not list((here / "cache").rglob("*.onnx"))


def test_damaged_or_incomplete_weights_are_refused(folder):
    model, processor = small_models.vit()
    for part in (model.vit, processor):
        part.save_pretrained(folder)
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(folder)
    assert "lack the tensor classifier" in refusal(*GENERATE)
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    assert "Cannot export checkpoint" in refusal(*GENERATE)
    (folder / "model.safetensors").unlink()
    assert "has no weights" in refusal(*GENERATE)
