import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preproc_gen.client import Geometry, InputError
from preproc_gen.reference.geometry import place
from preproc_gen.resolve.loading import spec_from

SIDE = st.integers(1, 4096)


@given(st.sampled_from(["ultralytics", "yolox", "clip", "detr", "vit"]), SIDE, SIDE)
def test_the_images_corners_map_to_its_place_and_back(preset, height, width):
    geometry = Geometry(*place(spec_from({"preset": preset}), height, width), (1, 1))
    right, bottom = geometry.left + geometry.resized_width, geometry.top + geometry.resized_height
    placed, whole = [geometry.left, geometry.top, right, bottom], [0, 0, width, height]
    assert geometry.to_canvas(whole) == pytest.approx(placed)
    assert geometry.to_source(placed) == pytest.approx(whole)
    assert geometry.to_source(np.reshape(placed, (2, 2))).ravel() == pytest.approx(whole)


def test_to_source_clips_accepts_an_empty_list_and_refuses_a_wrong_shape():
    geometry = Geometry(427, 640, 427, 640, 106, 0, 640, 640, (1, 1))
    assert geometry.to_source([]).shape == (0, 4)
    assert geometry.to_source([[0, 0, 700, 640]], clip=True).tolist() == [[0, 0, 640, 427]]
    with pytest.raises(InputError, match=r"got \(1, 3\)"):
        geometry.to_source([[1, 2, 3]])
