"""`pad.to_square` pads before the resize, and its geometry maps boxes back exactly."""

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from PIL import Image

from preproc_gen.checks.verify.comparison import TOLERANCES, compare
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.geometry import from_output
from preproc_gen.reference.decode import Decoded
from preproc_gen.reference.samples import sample
from preproc_gen.resolve.loading import spec_from
from preproc_gen.runtime.postprocessors.geometry import Geometry
from preproc_gen.runtime.refusals import Refused
from tests.support.graphs import PLAIN_PIXELS, pipeline
from tests.support.images import encoded, noise, photo

SQUARE = {"pad": {"to_square": True}}
PADDINGS = [{}, {"odd_pixel": "start"}, {"odd_pixel": "drop"}, {"sides": "one-sided"}]
FILLINGS = [{"fill": 7}, *({"border": name} for name in ("reflect", "replicate", "circular"))]
INPUTS = [{}, {"tensor": {"color": "bgr"}}, {"tensor": {"color": "gray"}}, {"channels": 5}]


@settings(max_examples=80)
@given(
    st.sampled_from(PADDINGS),
    st.sampled_from(FILLINGS),
    st.sampled_from(INPUTS),
    st.sampled_from(list(TOLERANCES)),
    st.sampled_from(["stretch", "not_smaller"]),
    st.sampled_from([None, {"height": 13, "width": 16}]),
    st.tuples(st.integers(1, 60), st.integers(1, 60)),
)
def test_any_square_matches_the_reference(padding, filling, kind, name, mode, crop, size):
    resize = {"mode": mode, "height": 20, "width": 20, "filter": name}
    pad = {"to_square": True} | padding | filling
    try:
        spec, executor = pipeline(kind | {"resize": resize, "crop": crop, "pad": pad})
    except InputError:
        reject()
    source = sample(spec, noise(*size))
    result = compare(spec, Decoded(source), executor.run(source))
    assert result.ok, result


def test_a_jpeg_equals_expand2square_and_pillows_resize():
    resize = {"height": 48, "width": 48, "filter": "pillow_bicubic"}
    pad = {"to_square": True, "fill": [122, 116, 104]}
    executor = pipeline(PLAIN_PIXELS | {"resize": resize, "pad": pad})[1]
    file = photo(61, 100)
    square = Image.new("RGB", (100, 100), (122, 116, 104))
    square.paste(Image.fromarray(executor.uploader.decode(file)), (0, 19))
    assert np.abs(executor.run(file).pixels - np.int16(square.resize((48, 48)))).max() <= 1


def test_a_box_maps_back_exactly_where_the_rounded_geometry_is_pixels_off():
    resize = {"mode": "stretch", "height": 40, "width": 40}
    executor = pipeline(SQUARE | {"resize": resize, "crop": {"height": 32, "width": 32}})[1]
    row = np.array(executor.run(encoded(noise(375, 1000))).geometry)
    # The image starts 312 rows down a square that shrinks 25 times, and is cropped by 4.
    box = np.array([100, 20, 700, 360])
    on_canvas = (box + np.array([0, 312, 0, 312])) / 25 - 4
    assert row[:8].tolist() == [375, 1000, 15, 40, 8, -4, 32, 32]
    assert np.allclose(from_output(row, None).to_source(on_canvas), box)
    assert np.allclose(Geometry.of(row).to_source(on_canvas.reshape(2, 2), "canvas").ravel(), box)
    assert np.abs(from_output(row[:8], None).to_source(on_canvas) - box).max() == pytest.approx(12)


def test_a_thin_image_is_not_padded_without_limit():
    with pytest.raises(Refused, match="padded to a square it would be 20000x20000"):
        pipeline(SQUARE)[1].run(encoded(noise(1, 20_000)))


def test_to_square_works_with_a_preset_and_conflicting_settings_are_named():
    spec = spec_from(SQUARE | {"preset": "clip"})
    assert (spec.engine, spec.pad.sides, spec.canvas) == ("python", "two-sided", (224, 224))
    for conflicting in (
        {"tensor": {"mask": True}},
        {"resize": {"mode": "not_larger"}},
        {"input": "clip"},
    ):
        with pytest.raises(InputError, match=r"pad\.to_square"):
            spec_from(SQUARE | conflicting)
    with pytest.raises(InputError, match=r"pad\.odd_pixel.*pad\.to_square"):
        spec_from({"pad": {"odd_pixel": "drop"}})
