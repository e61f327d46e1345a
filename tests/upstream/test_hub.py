"""`--model hf:ID` on real models, against the libraries that they were published for."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torchvision.ops import box_iou

from preproc_gen.client import Client
from preproc_gen.models.hub import exporting
from preproc_gen.models.hub.files import HubModel
from preproc_gen.serving.server.local import LocalServer
from tests.support.commands import FEWER_CASES, cli, cli_json, generate, refusal

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"


@pytest.fixture(autouse=True)
def reachable(hub_file):
    hub_file(RESNET, "config.json")


@pytest.fixture(scope="module")
def photos(data):
    return [
        Image.open(path).convert("RGB") for path in sorted((data / "coco/images").iterdir())[:6]
    ]


def original(name, kind, images):
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    model = kind.from_pretrained(name).eval()
    with torch.no_grad():
        return model, processor, model(**processor(images, return_tensors="pt"))


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_a_classifier_gives_transformers_classes_and_names(name, photos, here):
    generate("models", "a", f"--model=hf:{name}", "--engine=python")
    model, _, outputs = original(name, transformers.AutoModelForImageClassification, photos[:3])
    scores, classes = outputs.logits.softmax(1).max(1)
    found = Client.local("models").classify(photos[:3])
    assert [each.labels[0] for each in found] == [
        model.config.id2label[each] for each in classes.tolist()
    ]
    assert [each.scores[0] for each in found] == pytest.approx(scores.tolist(), abs=0.02)


def test_timms_resnet_with_its_commit_and_from_the_cache(photos, hub_file, here, monkeypatch):
    commit = hub_file(RESNET, "config.json").parent.name
    generate("models", "a", f"--model=hf:{RESNET}@main", FEWER_CASES)
    manifest = json.loads((here / "models/a/manifest.json").read_text())
    assert manifest["spec"]["model"]["source"] == f"hf:{RESNET}@{commit}"
    model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    wanted = model(torch.stack([*map(transform, photos)])).argmax(1).tolist()
    found = Client.local("models").classify(photos)
    assert [each.classes[0] for each in found] == wanted and found[0].labels[0] == "brown bear"
    monkeypatch.delattr(exporting, "export")
    generate("models", "b", f"--model=hf:{RESNET}@{commit}")
    assert cli_json("verify", "models", "--name=a")["ok"]


def test_detr_through_triton_finds_what_transformers_finds(photos, here):
    name, overlaps = "facebook/detr-resnet-50", []
    generate("models", "letterbox", f"--model=hf:{name}")
    with LocalServer(here / "models") as server, Client(server.url) as client:
        for image in photos[2:5]:
            model, processor, raw = original(name, transformers.DetrForObjectDetection, image)
            (wanted,) = processor.post_process_object_detection(raw, 0.9, [image.size[::-1]])
            (found,) = client.detect(image, score_threshold=0.85)
            assert (found.scores > 0.95).sum() <= len(wanted["scores"]) <= len(found)
            best = box_iou(wanted["boxes"], torch.from_numpy(found.boxes)).max(dim=1)
            labels = [model.config.id2label[number] for number in wanted["labels"].tolist()]
            assert [found.labels[index] for index in best.indices] == labels
            overlaps += best.values.tolist()
    assert len(overlaps) > 10 and min(overlaps) > 0.9


def test_dinov2s_vectors_equal_transformers(photos, here):
    generate("models", "a", f"--model=hf:{DINO}")
    wanted = original(DINO, transformers.AutoModel, photos)[2].pooler_output
    ours = Client.local("models").embed(photos, normalize=True)
    assert (ours * torch.nn.functional.normalize(wanted).numpy()).sum(axis=1).min() >= 0.999


def test_real_later_stages_answer_as_for_the_crop_sent_alone(data, photos, here):
    first = ["--model", data / "yolox_nano/yolox_nano.onnx", "--preset=yolox", "--engine=python"]
    generate("models", "both", *first, f"--then=hf:{RESNET}", f"--then=hf:{DINO}")
    for name, model in (("resnet", RESNET), ("dino", DINO)):
        generate("alone", name, f"--model=hf:{model}", "--engine=python")
    with LocalServer(here / "models") as server:
        (found,) = Client(server.url, "both").detect(photos[1])
    boxes = np.hstack([np.floor(found.boxes[:, :2]), np.ceil(found.boxes[:, 2:])]).astype(int)
    crops = [photos[1].crop(box) for box in boxes.tolist()]
    assert len(crops) > 1
    for ours, alone in zip(
        found.stages["resnet18"], Client.local("alone", "resnet").classify(crops), strict=True
    ):
        assert ours.labels == alone.labels and ours.scores == pytest.approx(alone.scores, abs=1e-5)
    alone = Client.local("alone", "dino").embed(crops)
    assert np.array(found.stages["dinov2-small"]) == pytest.approx(alone, abs=1e-3)


@pytest.fixture
def published(here, monkeypatch):
    """A folder in the place of the hub's, for models with random weights."""
    folder = here / "0123abcd"
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *parts: here)
    monkeypatch.setattr(
        HubModel, "file", lambda self, name: folder / name if (folder / name).exists() else None
    )
    monkeypatch.setattr(HubModel, "named", lambda reference: HubModel(folder.name))
    return folder


SMALL = {
    "segment": lambda: (
        transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=3)),
        transformers.SegformerImageProcessorPil(size={"height": 64, "width": 64}),
    ),
    "depth": lambda: (
        transformers.DPTForDepthEstimation(
            transformers.DPTConfig(
                image_size=64,
                hidden_size=24,
                intermediate_size=24,
                num_hidden_layers=4,
                backbone_out_indices=[0, 1, 2, 3],
                initializer_range=0.05,
            )
        ),
        transformers.DPTImageProcessorPil(size={"height": 64, "width": 64}),
    ),
}


@pytest.mark.parametrize("method", SMALL)
def test_a_segmenter_and_a_depth_model_are_exported(method, published, photos):
    torch.manual_seed(0)
    for part in SMALL[method]():
        part.save_pretrained(published)
    assert "equal to the original's" in cli("generate", "--model=hf:any", FEWER_CASES).stdout
    (found,) = getattr(Client.local("model_repository"), method)(photos[0])
    assert (found.classes if method == "segment" else found.values).shape == photos[0].size[::-1]

    (published / "onnx").mkdir()
    shutil.copy("model_repository/letterbox_model/1/model.onnx", published / "onnx")
    assert "Took the ONNX file" in cli("generate", "--model=hf:any").stdout


def test_an_export_that_differs_is_refused_and_not_kept(published, here, monkeypatch):
    for part in SMALL["segment"]():
        part.save_pretrained(published)
    forward = exporting._OnlyPixels.forward
    monkeypatch.setattr(
        exporting._OnlyPixels,
        "forward",
        lambda self, x: forward(self, -x if torch.jit.is_tracing() else x),
    )
    assert "differs from the original's" in refusal("generate", "--model=hf:any")
    assert not list(here.glob("*.onnx"))


def test_a_repositorys_own_code_is_never_run(published):
    published.mkdir()
    (published / "config.json").write_text('{"auto_map": {"AutoModel": "mine.Model"}}')
    assert "never run here" in refusal("generate", "--model=hf:any")
