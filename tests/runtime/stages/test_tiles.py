"""These tests run a detector on tiles. test_merging.py has the cases at the seams."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import preproc_gen
from preproc_gen.client import Client, ImageError
from preproc_gen.reference.regions import tiles_of
from preproc_gen.runtime.stages.tiles import Tiling
from preproc_gen.spec.stages import Tiles
from tests.support.commands import cli, cli_json, generate
from tests.support.exports import write_export
from tests.support.images import encoded, noise
from tests.support.pages import mosaic

SIDES = st.integers(1, 300)


@given(SIDES, SIDES, st.integers(32, 128), st.sampled_from([0, 0.2, 0.25, 0.5]), st.booleans())
def test_the_tiles_cover_the_photo_and_match_the_reference(height, width, size, overlap, larger):
    rgb, rule = noise(height, width), Tiles(size=size, overlap=overlap, larger=larger)
    seen = np.zeros((height, width), bool)
    for window, tile in zip(
        Tiling(**dict(rule)).windows(width, height), tiles_of(rule, rgb), strict=True
    ):
        assert np.array_equal(window.cut(rgb), tile.rgb)
        window.cut(seen)[:] |= max(window.width, window.height) <= size
    assert seen.all()


@given(SIDES, st.integers(1, 900), st.booleans(), st.booleans())
def test_the_tiles_of_a_page_match_the_reference(short_side, long_side, is_wide, pages):
    height, width = (short_side, long_side) if is_wide else (long_side, short_side)
    rgb, rule = noise(height, width), Tiles(size=100, pages=pages, larger=False)
    windows = Tiling(**dict(rule), finds_lines=True).windows(width, height)
    for window, tile in zip(windows, tiles_of(rule, rgb, pads_strips=True), strict=True):
        assert np.array_equal(window.cut(rgb), tile.rgb)
        assert window.frame[:2] == tuple(-tile.matrix[:2, 2])


def test_too_many_tiles_are_refused_before_the_file_is_decoded(specs, here):
    preproc_gen.generate(specs["spots"] | {"engine": "python", "tiles": {"size": 64}}, "models")
    # This header promises 100 megapixels, and decoding would fail for the lack of them.
    file = bytearray(encoded(noise(8, 8)))
    file[16:24] = struct.pack(">II", 10_000, 10_000)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    with pytest.raises(ImageError, match=r"10000x10000, which makes \d+ tiles"):
        Client.local("models").detect(bytes(file))


@pytest.mark.parametrize("engine", ["dali", "python"])
def test_each_spot_is_detected_once_and_a_later_stage_sees_it(specs, engine, here):
    tiles = {"size": 64, "overlap": 0.25, "max_tiles": 40}
    preproc_gen.generate(
        specs["spots"] | {"engine": engine, "tiles": tiles, "then": [specs["colour"]]}, "models"
    )
    rgb, places = np.zeros((160, 208, 3), np.uint8), [(10, 10), (54, 54), (100, 62), (206, 158)]
    for left, top in places:
        rgb[top : top + 2, left : left + 2, 1] = 255
    client = Client.local("models")
    (detections,) = client.detect(rgb)
    assert sorted(map(tuple, detections.boxes[:, :2].tolist())) == places
    assert {result.labels[0] for result in detections.stages["colour"]} == {"green"}
    assert (detections.geometry.source_width, detections.geometry.source_height) == (208, 160)
    with pytest.raises(ImageError, match="over the limit of 40"):
        client.detect(np.zeros((400, 400, 3), np.uint8))


@pytest.mark.parametrize(
    ("decoder", "extra"),
    [("yolov8_seg", "masks"), ("yolov8_pose", "keypoints"), ("yolov8_obb", "corners")],
)
def test_masks_keypoints_and_corners_move_with_their_tile(decoder, extra, here):
    flags = [
        "--model",
        write_export(f"{decoder}_bare", here),
        "--decoder",
        decoder,
        "--engine=python",
        "--set=model.score_threshold=0.01",
        "--set=limits.megapixels=0.1",
    ]
    generate("models", "whole", *flags)
    generate("models", "tiled", *flags, "--tile=200", "--overlap=0", "--set=tiles.larger=false")
    rgb = noise(200, 400)
    (alone,) = Client.local("models", "whole").detect(rgb[:, 200:])
    (tiled,) = Client.local("models", "tiled").detect(rgb)
    index = np.abs(tiled.boxes - alone.boxes[0] - [200, 0, 200, 0]).sum(axis=1).argmin()
    actual, expected = getattr(tiled, extra)[index], getattr(alone, extra)[0]
    if extra == "masks":
        assert expected.any() and np.array_equal(actual, np.pad(expected, [(0, 0), (200, 0)]))
    else:
        assert actual[:, :2] == pytest.approx(expected[:, :2] + [200, 0], abs=1e-3)
    assert cli_json("verify", "models", "--name=tiled")["ok"]


@pytest.mark.slow
def test_tiles_raise_the_map_on_a_mosaic_and_verify_notices_a_shifted_grid(data, here):
    rgb, labels = mosaic(data, 100, side=3)
    for folder in ("images", "labels"):
        (here / folder).mkdir()
    (here / "images/a.png").write_bytes(encoded(rgb))
    (here / "labels/a.txt").write_text(labels)
    flags = ["--model", data / "yolox_nano/yolox_nano.onnx", "--preset=yolox", "--engine=python"]
    generate("models", "whole", *flags)
    generate("models", "tiled", *flags, "--tile=640")
    eval_command = ["eval", "--repository=models", "--images=images", "--annotations=labels"]
    whole, tiled = (cli_json(*eval_command, "--name", name)["map"] for name in ("whole", "tiled"))
    assert tiled > max(2 * whole, 0.3)

    verify_command = ["verify", "models", "--name=tiled", "--images=images"]
    assert cli_json(*verify_command)["cases"][-1]["detections"]["matched"] > 10
    path = here / "models/tiled_stages/1/runtime/stages/tiles.py"
    path.write_text(
        path.read_text().replace(
            "side - round(side * self.overlap)", "side - round(side * self.overlap) - 1"
        )
    )
    assert "first network's boxes" in cli(*verify_command, status=1).stdout


@pytest.mark.slow
def test_an_object_larger_than_a_tile_is_one_box(data, here):
    flags = ["--model", data / "yolox_nano/yolox_nano.onnx", "--preset=yolox", "--labels=coco"]
    generate("models", "a", *flags, "--engine=python", "--tile=200")
    (detections,) = Client.local("models").detect(data / "coco/images/000000000285.jpg")
    (bear,) = detections.boxes[np.array(detections.labels) == "bear"]
    assert (bear[2:] - bear[:2]).min() > 500


@pytest.mark.slow
def test_people_across_seams_are_not_returned_in_halves(data, here):
    flags = ["--model", data / "yolox_nano/yolox_nano.onnx", "--preset=yolox", "--labels=coco"]
    generate("models", "a", *flags, "--engine=python", "--tile=640")
    bgr = cv2.resize(cv2.imread(str(data / "coco/images/000000000872.jpg")), None, fx=3, fy=3)
    (detections,) = Client.local("models").detect(bgr[..., ::-1].copy())
    people = detections.boxes[np.array(detections.labels) == "person"]
    # The labels have two people, who are 1372 and 1441 pixels high at this size.
    assert people[:, 3] - people[:, 1] == pytest.approx([1400, 1400], abs=100)
