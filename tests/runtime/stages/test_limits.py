"""These tests check that the default limits fit, and that `truncated` reports each limit."""

import numpy as np
import pytest

import preproc_gen
from preproc_gen.client import Client, InputWarning
from tests.support import networks

# The stride is even, so the spots stay on the cells of the detector.
TILES = {"size": 64, "overlap": 0.25}


def grid_of_spots(count, side=64, pitch=2):
    """Return a black picture with `count` green spots of 2x2 pixels, row by row."""
    rgb = np.zeros((side, side, 3), np.uint8)
    for index in range(count):
        top, left = np.multiply(divmod(index, side // pitch), pitch)
        rgb[top : top + 2, left : left + 2, 1] = 255
    return rgb


def client_for(detector, model=(), **settings):
    """Generate the detector with these extra `model` keys and settings, and return its client."""
    spec = detector | {"engine": "python", "model": detector["model"] | dict(model)} | settings
    preproc_gen.generate(spec, "models", force=True)
    return Client.local("models", concurrency=1)


def counts_and_flags(client, images, **options):
    """Return the number of boxes, and the `truncated` flag, of each image."""
    return [(len(result), result.truncated) for result in client.detect(images, **options)]


@pytest.mark.parametrize("tiles", [None, {"size": 64}], ids=["whole", "tiled"])
def test_truncated_is_true_exactly_when_max_detections_leaves_a_box_out(specs, tiles, here):
    client = client_for(specs["spots"], {"max_detections": 5}, tiles=tiles)
    images = [grid_of_spots(count) for count in (0, 5, 6)]
    assert counts_and_flags(client, images) == [(0, False), (5, False), (5, True)]


def test_a_crowd_over_tiles_is_complete_by_default_and_in_a_later_stage(specs, here):
    client = client_for(specs["spots"], tiles=TILES, then=[specs["look"]])
    (result,) = client.detect(grid_of_spots(400, side=160, pitch=8))
    assert (len(result), result.truncated) == (400, False)
    assert all(vector is not None for vector in result.stages["look"])


def test_max_detections_counts_the_boxes_of_all_tiles_together(specs, here):
    crowd = grid_of_spots(400, side=160, pitch=8)
    for limit, expected in ((400, (400, False)), (399, (399, True))):
        client = client_for(specs["spots"], {"max_detections": limit}, tiles=TILES)
        assert counts_and_flags(client, crowd) == [expected]


def test_a_later_stage_follows_an_explicit_max_detections(specs, here):
    client = client_for(specs["spots"], {"max_detections": 5000}, then=[specs["look"]])
    (result,) = client.detect(grid_of_spots(320))
    assert sum(vector is not None for vector in result.stages["look"]) == 320
    assert not result.truncated


def test_the_limits_of_later_stages_set_truncated(specs, here):
    client = client_for(specs["spots"], then=[specs["look"] | {"region": {"max_regions": 3}}])
    images = [grid_of_spots(3), grid_of_spots(4)]
    assert counts_and_flags(client, images) == [(3, False), (4, True)]

    inner = {"name": "inner", "model": specs["spots"]["model"] | {"max_detections": 2}}
    (result,) = client_for(specs["spots"], then=[specs["spots"] | inner]).detect(grid_of_spots(1))
    assert result.truncated and result.stages["inner"][0].truncated


def test_a_full_top_k_table_in_the_network_sets_truncated(here):
    table = np.float32([[[8 * row, 8, 8 * row + 6, 14, 0.9 - row / 10, 0] for row in range(4)]])
    detector = {
        "model": {"path": networks.constant("d.onnx", {"out": table}), "decoder": "end2end"}
    }
    with pytest.warns(InputWarning, match="at most 4 boxes"):
        client = client_for(detector, {"max_detections": 5000})
    assert counts_and_flags(client, grid_of_spots(0), score_threshold=0.65) == [(3, False)]
    assert counts_and_flags(client, grid_of_spots(0), score_threshold=0.55) == [(4, True)]
