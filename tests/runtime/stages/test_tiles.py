"""Small objects in a large picture."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import preproc_gen
from preproc_gen.client import Client, ImageError
from preproc_gen.reference.regions import tiles_of
from preproc_gen.runtime.stages.tiles import Tiling
from preproc_gen.spec.stages import Tiles
from tests.support.commands import FEWER_CASES, cli, cli_json, generate
from tests.support.images import encoded, noise
from tests.support.pages import mosaic

SIDES = st.integers(1, 300)


@given(SIDES, SIDES, st.integers(32, 128), st.sampled_from([0, 0.2, 0.25, 0.5]), st.booleans())
def test_the_grid_covers_the_picture_as_the_references_does(height, width, size, overlap, larger):
    rgb, rule = noise(height, width), Tiles(size=size, overlap=overlap, larger=larger)
    seen = np.zeros((height, width), bool)
    for window, tile in zip(
        Tiling(**dict(rule)).windows(width, height), tiles_of(rule, rgb), strict=True
    ):
        assert np.array_equal(window.cut(rgb), tile.rgb)
        window.cut(seen)[:] |= max(window.width, window.height) <= size
    assert seen.all()


@pytest.mark.parametrize("engine", ["dali", "python"])
def test_each_spot_is_found_once_and_a_later_stage_sees_it(made, engine, here):
    tiles = {"size": 64, "overlap": 0.25, "max_tiles": 40}
    preproc_gen.generate(
        made["spots"] | {"engine": engine, "tiles": tiles, "then": [made["colour"]]}, "models"
    )
    rgb, places = np.zeros((160, 208, 3), np.uint8), [(10, 10), (54, 54), (100, 62), (206, 158)]
    for left, top in places:
        rgb[top : top + 2, left : left + 2, 1] = 255
    client = Client.local("models")
    (found,) = client.detect(rgb)
    assert sorted(map(tuple, found.boxes[:, :2].tolist())) == places
    assert {each.labels[0] for each in found.stages["colour"]} == {"green"}
    assert (found.geometry.source_width, found.geometry.source_height) == (208, 160)
    with pytest.raises(ImageError, match="over 40 tiles"):
        client.detect(np.zeros((400, 400, 3), np.uint8))


@pytest.mark.parametrize(
    ("decoder", "extra"),
    [("yolov8_seg", "masks"), ("yolov8_pose", "keypoints"), ("yolov8_obb", "corners")],
)
def test_masks_points_and_corners_move_with_their_tile(data, decoder, extra, here):
    flags = [
        "--model",
        data / f"exports/{decoder}_bare.onnx",
        "--decoder",
        decoder,
        "--engine=python",
        "--set=model.score_threshold=0.01",
        FEWER_CASES,
    ]
    generate("models", "whole", *flags)
    generate("models", "tiled", *flags, "--tile=200", "--overlap=0", "--set=tiles.larger=false")
    rgb = noise(200, 400)
    (alone,), (tiled,) = (
        Client.local("models", "whole").detect(rgb[:, 200:]),
        Client.local("models", "tiled").detect(rgb),
    )
    index = np.abs(tiled.boxes - alone.boxes[0] - [200, 0, 200, 0]).sum(axis=1).argmin()
    ours, theirs = getattr(tiled, extra)[index], getattr(alone, extra)[0]
    if extra == "masks":
        assert theirs.any() and np.array_equal(ours, np.pad(theirs, [(0, 0), (200, 0)]))
    else:
        assert ours[:, :2] == pytest.approx(theirs[:, :2] + [200, 0], abs=1e-3)
    assert cli_json("verify", "models", "--name=tiled")["ok"]


@pytest.mark.slow
def test_a_real_detector_on_a_mosaic_by_eval_and_verify(data, here):
    rgb, labels = mosaic(data, 100, side=3)
    for folder in ("images", "labels"):
        (here / folder).mkdir()
    (here / "images/a.png").write_bytes(encoded(rgb))
    (here / "labels/a.txt").write_text(labels)
    flags = ["--model", data / "yolox_nano/yolox_nano.onnx", "--preset=yolox", "--engine=python"]
    generate("models", "whole", *flags)
    generate("models", "tiled", *flags, "--tile=640")
    scored = ["eval", "--repository=models", "--images=images", "--annotations=labels"]
    whole, tiled = (cli_json(*scored, "--name", name)["map"] for name in ("whole", "tiled"))
    assert tiled > max(2 * whole, 0.3)

    checked = ["verify", "models", "--name=tiled", "--images=images"]
    assert cli_json(*checked)["cases"][-1]["detections"]["matched"] > 10
    path = here / "models/tiled_stages/1/runtime/stages/tiles.py"
    path.write_text(
        path.read_text().replace(
            "side - round(side * self.overlap)", "side - round(side * self.overlap) - 1"
        )
    )
    assert "first network's boxes" in cli(*checked, status=1).stdout


@pytest.mark.slow
def test_an_object_larger_than_a_tile_is_one_box(data, here):
    flags = ["--model", data / "yolox_nano/yolox_nano.onnx", "--preset=yolox", "--labels=coco"]
    generate("models", "a", *flags, "--engine=python", "--tile=200")
    (found,) = Client.local("models").detect(data / "coco/images/000000000285.jpg")
    (bear,) = found.boxes[np.array(found.labels) == "bear"]
    assert (bear[2:] - bear[:2]).min() > 500
