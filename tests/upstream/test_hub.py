"""These tests serve real hub models, and compare with the libraries that they were trained in."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torchvision.ops import box_iou

from preproc_gen.client import Client
from preproc_gen.models.hub import exporting
from preproc_gen.serving.server.local import LocalServer
from tests.support.commands import generate

RESNET = "timm/resnet18.a1_in1k"
DETR = "facebook/detr-resnet-50"
SIGLIP = "google/siglip-base-patch16-224"


@pytest.fixture(scope="module")
def photos(data):
    paths = sorted((data / "coco/images").iterdir())[:4]
    return [Image.open(path).convert("RGB") for path in paths]


def pipeline(task, name):
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    return transformers.pipeline(task, name, image_processor=processor)


def test_a_timm_resnet_gives_timms_results_alone_and_as_a_later_stage(
    photos, data, hub_file, here, monkeypatch
):
    commit = hub_file(RESNET, "config.json").parent.name
    generate("alone", "resnet", f"--model=hf:{RESNET}@main", "--engine=python")
    manifest = json.loads((here / "alone/resnet/manifest.json").read_text())
    assert manifest["spec"]["model"]["source"] == f"hf:{RESNET}@{commit}"
    model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    scores, classes = model(torch.stack([*map(transform, photos)])).softmax(1).max(1)
    classifier = Client.local("alone")
    results = classifier.classify(photos)
    assert [result.classes[0] for result in results] == classes.tolist()
    assert [result.scores[0] for result in results] == pytest.approx(scores.tolist(), abs=0.01)
    assert results[0].labels[0] == "brown bear"

    # The second use of the model must come from the cache.
    monkeypatch.delattr(exporting, "export")
    detector = ["--model", data / "yolox_nano/yolox_nano.onnx", "--preset=yolox", "--engine=python"]
    generate("staged", "both", *detector, f"--then=hf:{RESNET}@{commit}")
    (detections,) = Client.local("staged").detect(photos[1])
    boxes = np.hstack([np.floor(detections.boxes[:, :2]), np.ceil(detections.boxes[:, 2:])])
    crops = [photos[1].crop(box) for box in boxes.astype(int).tolist()]
    assert len(crops) > 1
    for staged, alone in zip(
        detections.stages["resnet18"], classifier.classify(crops), strict=True
    ):
        assert staged.labels == alone.labels
        assert staged.scores == pytest.approx(alone.scores, abs=1e-5)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_detr_through_triton_finds_what_the_pipeline_finds(photos, hub_file, here):
    hub_file(DETR, "config.json")
    generate("models", "detr", f"--model=hf:{DETR}")
    with LocalServer(here / "models") as server, Client(server.url, "detr") as client:
        (result,) = client.detect(photos[1], score_threshold=0.85)
    expected = pipeline("object-detection", DETR)(photos[1], threshold=0.9)
    assert len(expected) >= 2
    assert (result.scores > 0.95).sum() <= len(expected) <= len(result)
    boxes = torch.tensor([list(entry["box"].values()) for entry in expected])
    best = box_iou(boxes, torch.from_numpy(result.boxes)).max(dim=1)
    assert [result.labels[index] for index in best.indices] == [
        entry["label"] for entry in expected
    ]
    # The pipeline cuts its coordinates to whole numbers.
    assert np.abs(result.boxes[best.indices] - boxes.numpy()).max() < 2


def test_siglip_scores_prompts_as_the_pipeline_does(photos, hub_file, here):
    hub_file(SIGLIP, "config.json")
    prompts = ["a photo of a brown bear, close up", "a bedroom", "a red stop sign"]
    (here / "prompts.txt").write_text("\n".join(prompts))
    generate("models", "a", f"--model=hf:{SIGLIP}", "--labels=prompts.txt", "--engine=python")
    (result,) = Client.local("models").classify(photos[0])
    classify = pipeline("zero-shot-image-classification", SIGLIP)
    expected = classify(photos[0], candidate_labels=prompts, hypothesis_template="{}")
    assert list(result.labels) == [entry["label"] for entry in expected]
    assert result.labels[0] == prompts[0]
    assert result.scores == pytest.approx([entry["score"] for entry in expected], rel=0.01)
