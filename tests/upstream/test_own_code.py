"""These tests run `--from`, `--against` and `eval` with the real training libraries."""

import shutil
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image

from preproc_gen.checks.training.recovery import recover
from preproc_gen.checks.training.transform import Transform
from preproc_gen.client import Client
from preproc_gen.serving.server.local import LocalServer
from tests.support import exhaustive
from tests.support.commands import cli_json, generate, refusal
from tests.support.transforms import check_recovered

FILE = Path(__file__).with_name("library_transforms.py")


@pytest.mark.parametrize(
    ("name", "takes", "planted"),
    [
        ("v1_crop", None, "--filter=opencv_linear"),
        ("v1_nearest", None, "--filter=opencv_nearest"),
        exhaustive("v2_antialias", None, "--filter=torchvision_bilinear"),
        ("v2_plain", None, "--set=crop.rounding=floor"),
        ("alb_letterbox", "rgb", "--set=pad.odd_pixel=start"),
        ("alb_nearest", "bgr", "--color=rgb"),
        ("alb_with_boxes", "rgb", "--color=bgr"),
        exhaustive("v1_grey", None, "--set=decode.gray=null"),
        exhaustive("clip", None, "--mean=0.485,0.456,0.406"),
        exhaustive("detr", None, "--set=resize.max_size=199"),
        exhaustive("vit", None, "--filter=pillow_bicubic"),
        ("timm_bicubic", None, "--set=resize.rounding=half_even"),
    ],
)
def test_a_transform_is_recovered_and_a_wrong_setting_is_found_and_fixed(
    name, takes, planted, here
):
    check_recovered(f"{FILE}:{name}", takes, planted)


def test_torchvisions_usual_square_pad_is_recovered():
    pad = recover(Transform.load(f"{FILE}:v1_square")).spec.pad
    assert (pad.to_square, pad.odd_pixel, pad.fill) == (True, "drop", (0, 0, 0))


def test_a_training_transform_is_refused(here):
    assert "is random" in refusal("generate", "--from", f"{FILE}:v1_training")
    assert "is random" in refusal("generate", "--from", f"{FILE}:alb_training", "--takes=rgb")
    assert not list(here.iterdir())


def test_a_hub_id_gives_what_its_file_gives(hub_file, here):
    model = "google/vit-base-patch16-224"
    hub_file(model, "config.json")
    generate("by_file", "a", "--from", hub_file(model, "preprocessor_config.json"))
    generate("by_id", "a", "--from", model)
    by_file, by_id = (Path(name, "a/manifest.json").read_text() for name in ("by_file", "by_id"))
    assert by_file == by_id


@pytest.mark.exhaustive
def test_resnet18s_top_1_equals_timms_own(hub_file, data, here):
    name = "resnet18.a1_in1k"
    hub_file(f"timm/{name}", "model.safetensors")
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model.pretrained_cfg))
    photos = sorted((data / "coco" / "images").iterdir())
    batch = torch.stack([transform(Image.open(path).convert("RGB")) for path in photos])
    with torch.no_grad():
        expected_classes = model(batch).argmax(1).tolist()
    torch.onnx.export(model, (batch[:1],), "m.onnx")
    for path, number in zip(photos, expected_classes, strict=True):
        (here / "set" / str(number)).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, here / "set" / str(number))
    common = ["--model=m.onnx", "--from", name, "--decoder=classifier"]
    for engine in ("dali", "python"):
        generate("models", engine, *common, "--engine", engine)
    generate("models", "wrong", *common, "--color=bgr")
    with LocalServer(here / "models") as server:
        score = ["eval", "--images=set", "--url", server.url, "--name"]
        for engine in ("dali", "python"):
            results = Client(server.url, engine).classify(photos)
            assert [result.classes[0] for result in results] == expected_classes
            assert cli_json(*score, engine)["top1"] == 1
        assert cli_json(*score, "wrong")["top1"] < 1
