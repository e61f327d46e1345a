"""Masks, poses and rotated boxes against Ultralytics' own predictor, on briefly trained models."""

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
    """Two turned bars, a red one and a blue one, and each one's corners."""
    random = np.random.default_rng(seed)
    image, bars = np.full((height, width, 3), 114, np.uint8), []
    for number, colour in enumerate([(255, 40, 40), (40, 40, 255)]):
        centre = random.uniform((0.25 + 0.4 * number, 0.35), (0.35 + 0.4 * number, 0.65))
        sides = random.uniform((0.3, 0.16), (0.42, 0.22)) * width
        bars.append(cv2.boxPoints((centre * (width, height), sides, random.uniform(10, 80))))
        cv2.fillPoly(image, [bars[-1].round().astype(np.int32)], colour)
    return image, bars


def label(task, number, corners):
    values = corners.ravel()
    if task == "pose":
        low, high = corners.min(axis=0), corners.max(axis=0)
        values = [*(low + high) / 2, *(high - low), *np.insert(corners, 2, 2, axis=1).ravel()]
    return " ".join(map(str, [number, *values]))


def trained(task, folder):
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
    still = dict.fromkeys(("mosaic", "fliplr", "scale", "translate", "hsv_h", "hsv_s", "hsv_v"), 0)
    model.train(
        **{"data": folder / "data.yaml", "project": folder, "imgsz": SIDE, "epochs": 6},
        **{"batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.01, "warmup_epochs": 0},
        **{"workers": 0, "val": False, "plots": False, "amp": False, "device": "cpu", **still},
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
            for photo, found in zip(photos, results, strict=True):
                (wanted,) = predictor(photo[..., ::-1].copy(), retina_masks=True, verbose=False)
                rows = wanted.obb if task == "obb" else wanted.boxes
                assert found.classes.tolist() == rows.cls.tolist(), form
                np.testing.assert_allclose(found.scores, rows.conf, atol=1e-4)
                ours, theirs = (
                    (found.corners, rows.xyxyxyxy) if task == "obb" else (found.boxes, rows.xyxy)
                )
                errors.append(np.abs(ours - theirs.numpy()).max(initial=0))
                if task == "pose" and len(found):
                    errors.append(np.abs(found.keypoints - wanted.keypoints.data.numpy()).max())
                if task == "segment" and len(found):
                    ours, theirs = torch.from_numpy(found.masks), wanted.masks.data.bool()
                    # Where the padding cuts through a prototype's cell, Ultralytics resizes twice.
                    overlaps[photo.shape[0] != 350] += (
                        (ours & theirs).sum((1, 2)) / (ours | theirs).sum((1, 2))
                    ).tolist()
        remote = ultralytics.YOLO(f"http://127.0.0.1:{server.ports.http}/unfused_model", task)
        (theirs,), (wanted,) = (
            model(photos[0][..., ::-1].copy(), verbose=False)
            for model in (remote, ultralytics.YOLO("plain.onnx", task))
        )
        assert theirs.names == {0: "red", 1: "blue"} and len(theirs)
        assert theirs.summary(decimals=2) == wanted.summary(decimals=2)
    least = [min(overlaps[aligned]) for aligned in (True, False)]
    record_property("least mask IoU, and worst error in pixels", (least, float(max(errors))))
    assert decoders == [f"{kind}_{TASKS[task]}" for kind in ("yolov8", "end2end", "end2end")]
    assert max(errors) < 0.01 and least[0] > 0.995 and least[1] > 0.97
