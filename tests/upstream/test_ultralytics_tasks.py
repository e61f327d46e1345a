"""These tests compare masks, poses and rotated boxes with those of Ultralytics' predictor.

The models are trained briefly within the test, on drawings of two bars.
"""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import ultralytics
import yaml
from ultralytics.nn.tasks import yaml_model_load

from preproc_gen.client import Client
from preproc_gen.serving.server.local import LocalServer
from tests.support import exhaustive
from tests.support.commands import generate

SIDE = 64
TASKS = {"segment": "seg", "pose": "pose", "obb": "obb"}
FORMS = {"plain": {}, "nms": {"nms": True}, "end_to_end": {"nms": False}}


def drawn(seed, height=SIDE, width=SIDE):
    """Return an image of a red and a blue bar, both rotated, and the corners of each bar."""
    random = np.random.default_rng(seed)
    image, bars = np.full((height, width, 3), 114, np.uint8), []
    for number, colour in enumerate([(255, 40, 40), (40, 40, 255)]):
        centre = random.uniform((0.25 + 0.4 * number, 0.35), (0.35 + 0.4 * number, 0.65))
        sides = random.uniform((0.3, 0.16), (0.42, 0.22)) * width
        bars.append(cv2.boxPoints((centre * (width, height), sides, random.uniform(10, 80))))
        cv2.fillPoly(image, [bars[-1].round().astype(np.int32)], colour)
    return image, bars


def label(task, number, corners):
    """Return the line of a YOLO label file for one bar."""
    values = corners.ravel()
    if task == "pose":
        low, high = corners.min(axis=0), corners.max(axis=0)
        values = [*(low + high) / 2, *(high - low), *np.insert(corners, 2, 2, axis=1).ravel()]
    return " ".join(map(str, [number, *values]))


def trained(task, folder):
    """Train a tiny YOLO26 for this task, and return the path of its weights."""
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for seed in range(160):
        image, bars = drawn(seed)
        cv2.imwrite(str(folder / "images" / f"{seed}.png"), image[..., ::-1])
        lines = [label(task, number, (bar / SIDE).clip(0, 1)) for number, bar in enumerate(bars)]
        (folder / "labels" / f"{seed}.txt").write_text("\n".join(lines))
    data = {"path": str(folder), "train": "images", "val": "images", "names": ["red", "blue"]}
    (folder / "data.yaml").write_text(yaml.safe_dump(data | {"kpt_shape": [4, 3]}))
    # YOLO26 trains both heads, so one model gives all three forms. This one is cut down to size.
    design = yaml_model_load(f"yolo26n-{TASKS[task]}.yaml")
    design |= {"scales": {"n": [0.25, 0.125, 512]}}
    (folder / "yolo26n.yaml").write_text(yaml.safe_dump(design))
    model = ultralytics.YOLO(folder / "yolo26n.yaml", task)
    no_augmentation = dict.fromkeys(
        ("mosaic", "fliplr", "scale", "translate", "hsv_h", "hsv_s", "hsv_v"), 0
    )
    model.train(
        **{"data": folder / "data.yaml", "project": folder, "imgsz": SIDE, "epochs": 6},
        **{"batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.01, "warmup_epochs": 0},
        **{
            "workers": 0,
            "val": False,
            "plots": False,
            "amp": False,
            "device": "cpu",
            **no_augmentation,
        },
    )
    return Path(model.trainer.last)


@pytest.mark.parametrize("task", ["segment", exhaustive("pose"), exhaustive("obb")])
def test_each_form_equals_ultralytics_predictor_and_its_own_client_works(
    task, here, record_property
):
    weights = trained(task, here / "set")
    for form, options in FORMS.items():
        exported = ultralytics.YOLO(weights).export(
            format="onnx", imgsz=SIDE, simplify=False, **options
        )
        generate("models", form, "--model", shutil.move(exported, f"{form}.onnx"), "--cores=1")
    # Ultralytics' client calls the network directly, which needs --no-fuse.
    generate("models", "unfused", "--model=plain.onnx", "--no-fuse", "--engine=python", "--cores=1")
    # Whole multiples of a drawing resize back to it exactly, so both sides see the same pixels.
    sizes = [(64, 64, 1), (48, 64, 5), (64, 56, 3), (50, 64, 7)]
    photos = [
        drawn(999 + seed, height, width)[0].repeat(scale, 0).repeat(scale, 1)
        for seed, (height, width, scale) in enumerate(sizes * 3)
    ]
    overlaps, errors, decoders = {True: [1], False: [1]}, [], []
    with LocalServer(here / "models") as server:
        for form in FORMS:
            predictor, client = ultralytics.YOLO(f"{form}.onnx", task), Client(server.url, form)
            decoders.append(client.spec["model"]["decoder"])
            results = client.detect(photos)
            assert sum(map(len, results)) >= len(photos), form
            for photo, result in zip(photos, results, strict=True):
                (expected,) = predictor(photo[..., ::-1].copy(), retina_masks=True, verbose=False)
                rows = expected.obb if task == "obb" else expected.boxes
                assert result.classes.tolist() == rows.cls.tolist(), form
                np.testing.assert_allclose(result.scores, rows.conf, atol=1e-4)
                ours, theirs = (
                    (result.corners, rows.xyxyxyxy) if task == "obb" else (result.boxes, rows.xyxy)
                )
                errors.append(np.abs(ours - theirs.numpy()).max(initial=0))
                if task == "pose" and len(result):
                    errors.append(np.abs(result.keypoints - expected.keypoints.data.numpy()).max())
                if task == "segment" and len(result):
                    ours, theirs = torch.from_numpy(result.masks), expected.masks.data.bool()
                    # Where the padding cuts through a prototype's cell, Ultralytics resizes twice.
                    overlaps[photo.shape[0] != 350] += (
                        (ours & theirs).sum((1, 2)) / (ours | theirs).sum((1, 2))
                    ).tolist()
        remote = ultralytics.YOLO(f"http://127.0.0.1:{server.ports.http}/unfused_model", task)
        (theirs,), (expected,) = (
            model(photos[0][..., ::-1].copy(), verbose=False)
            for model in (remote, ultralytics.YOLO("plain.onnx", task))
        )
        assert theirs.names == {0: "red", 1: "blue"} and len(theirs)
        assert theirs.summary(decimals=2) == expected.summary(decimals=2)
    lowest_overlaps = [min(overlaps[aligned]) for aligned in (True, False)]
    record_property(
        "least mask IoU, and worst error in pixels", (lowest_overlaps, float(max(errors)))
    )
    assert decoders == [f"{kind}_{TASKS[task]}" for kind in ("yolov8", "end2end", "end2end")]
    assert max(errors) < 0.01 and lowest_overlaps[0] > 0.995 and lowest_overlaps[1] > 0.97
