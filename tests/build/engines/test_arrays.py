"""The Python engine handles many channels, 16-bit and float values, clips, volumes and signals."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from PIL import Image

from preproc_gen.checks.verify.comparison import TOLERANCES, compare
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.decode import Decoded, decode_for
from preproc_gen.reference.samples import sample
from preproc_gen.reference.scene import scene
from preproc_gen.resolve.loading import spec_from
from preproc_gen.runtime.refusals import Refused
from tests.support.graphs import bare_graph, pipeline
from tests.support.images import encoded, noise, photo

NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "symmetric": "symmetric"}
NUMPY_MODES |= {"replicate": "edge", "circular": "wrap"}
UNCHANGED = {"resize": {"mode": "none"}, "tensor": {"layout": "hwc", "divide_by": 1}}
MARGINS = {"front": 5, "back": 1, "top": 0, "bottom": 9, "left": 11, "right": 2}


def random_array(*shape, dtype="float32"):
    return np.random.default_rng(shape).uniform(0, 250, shape).astype(dtype)


@pytest.mark.parametrize("border", NUMPY_MODES)
@pytest.mark.parametrize(
    ("kind", "layout", "shape", "order"),
    [
        ("signal", "chw", (4, 2), (1, 0)),
        ("signal", "hwc", (1, 5), (0, 1)),
        ("raw", "chw", (3, 4, 7), (2, 0, 1)),
        ("volume", "chw", (2, 3, 4, 1), (3, 0, 1, 2)),
        ("volume", "hwc", (1, 5, 2, 4), (0, 1, 2, 3)),
        ("clip", "tchw", (3, 4, 5, 3), (0, 3, 1, 2)),
        ("clip", "chw", (2, 1, 5, 3), (3, 0, 1, 2)),
    ],
    ids=str,
)
def test_every_border_on_every_axis_equals_numpy_pad(kind, layout, shape, order, border):
    # Each axis besides the channels takes two margins, counted from the end of MARGINS.
    margins = dict(list(MARGINS.items())[-2 * (len(shape) - 1) :])
    widths = np.reshape([*margins.values()], (-1, 2)).tolist()
    source = random_array(*shape)
    content = {"input": kind, "input_dtype": "float32", "channels": shape[-1]}
    content |= {"resize": {"mode": "none"}, "pad": {"margins": margins, "border": border}}
    output = pipeline(content | {"tensor": {"layout": layout, "mask": True}})[1].run(source)
    expected = np.pad(source, [*widths, (0, 0)], NUMPY_MODES[border]).transpose(order)
    assert np.array_equal(output.pixels, expected)
    assert np.array_equal(output.mask, np.pad(np.ones(shape[:-1]), widths))
    assert len(output.geometry) == (12 if len(shape) == 4 else 8)


def any_subset(**optional):
    """Return a strategy for a dict that has any of these keys."""
    return st.fixed_dictionaries({}, optional=optional)


def one_of(*choices):
    return st.sampled_from(choices)


SIDE, BORDER = st.integers(4, 24), one_of(*NUMPY_MODES)


@st.composite
def spec_settings(draw):
    """Draw the settings of a spec for any kind of array. Some of them contradict each other."""
    kind = draw(one_of("raw", "clip", "volume", "signal"))
    has_pictures, has_depth = kind in ("raw", "clip"), kind in ("clip", "volume")
    resize = {"mode": draw(one_of("not_larger", "stretch", "none")), "width": draw(SIDE)}
    resize |= {"height": draw(SIDE)} | ({"depth": draw(SIDE)} if kind == "volume" else {})
    resize["filter"] = draw(
        one_of(*(TOLERANCES if has_pictures else ("opencv_linear", "opencv_nearest")))
    )
    edges = ["left", "right"]
    if kind != "signal":
        edges = ["top", "bottom", *edges]
    if has_depth:
        edges = ["front", "back", *edges]
    pad = draw(any_subset(border=BORDER, after_normalize=st.booleans()))
    pad |= draw(any_subset(depth_border=BORDER) if has_depth else any_subset())
    pad |= draw(
        any_subset(margins=any_subset(**dict.fromkeys(edges, st.integers(0, 12))))
        | any_subset(sides=one_of("one-sided"), stride=st.just(4))
    )
    content = {"input": kind, "resize": resize, "pad": pad}
    content |= draw(any_subset(channels=one_of(1, 2, 5), input_dtype=one_of("uint16", "float32")))
    layouts = one_of("chw", "hwc", "tchw") if kind == "clip" else one_of("chw", "hwc")
    content["tensor"] = {"mask": True} | draw(
        any_subset(layout=layouts, mean=st.just(0.3), dtype=one_of("float16"))
    )
    if "channels" not in content:
        content["tensor"] |= draw(any_subset(color=one_of("bgr", "gray")))
    if kind == "clip":
        content["clip"] = draw(
            any_subset(frames=st.integers(1, 6), sampling=one_of("first", "center"))
        )
    return content


@pytest.mark.slow
@settings(max_examples=250)
@given(
    spec_settings(),
    st.lists(st.tuples(*[st.integers(1, 40)] * 2, st.integers(1, 9)), min_size=3, max_size=3),
)
def test_any_valid_spec_matches_the_reference(content, shapes):
    try:
        spec, model = pipeline(content, "python")
    except InputError:
        reject()
    for height, width, depth in shapes:
        if spec.input == "signal" and spec.resize.mode == "not_larger":
            # A longer signal would be refused.
            width = min(width, spec.resize.width)
        source = sample(spec, noise(height, width), depth)
        result = compare(spec, Decoded(source), model.run(source))
        assert result.ok, result


@pytest.mark.parametrize("input_dtype", ["uint16", "float32"])
def test_rounding_to_float16_passes_but_an_error_of_one_float16_step_fails(input_dtype):
    content = {"input": "volume", "channels": 1, "input_dtype": input_dtype}
    content["resize"] = {"width": 4, "height": 17, "depth": 4}
    spec, model = pipeline(content | {"tensor": {"mean": 0.3, "dtype": "float16"}}, "python")
    source = sample(spec, noise(29, 3), 7)
    output = model.run(source)
    assert compare(spec, Decoded(source), output).ok
    one_step_higher = replace(output, pixels=np.nextafter(output.pixels, np.float16("inf")))
    assert not compare(spec, Decoded(source), one_step_higher).content_ok


def test_halving_two_channels_by_area_equals_opencv_in_the_engine_and_the_reference():
    resize = {"height": 10, "width": 10, "filter": "opencv_area"}
    spec, model = pipeline(UNCHANGED | {"channels": 2, "resize": resize}, "python")
    source = random_array(20, 20, 2, dtype="uint8")
    output = model.run(source)
    assert np.array_equal(output.pixels, cv2.resize(source, (10, 10), interpolation=cv2.INTER_AREA))
    assert compare(spec, Decoded(source), output).ok


def test_a_mirrored_border_stays_periodic_when_one_side_is_much_wider():
    pad = {"border": "symmetric", "margins": {"left": 8, "right": 1}}
    spec, model = pipeline(UNCHANGED | {"input": "signal", "channels": 1, "pad": pad}, "python")
    source = np.array([[1], [2]], spec.input_dtype)
    output = model.run(source)
    assert output.pixels.ravel().tolist() == [1, 2, 2, 1, 1, 2, 2, 1, 1, 2, 2]
    assert compare(spec, Decoded(source), output).ok


def test_each_channel_has_its_own_fill_mean_and_std():
    content = {"channels": 4, "resize": {"height": 2, "width": 4}, "pad": {"fill": [1, 2, 3, 4]}}
    tensor = {"divide_by": 1, "mean": [1, 1, 1, 0], "std": [1, 1, 2, 8], "layout": "hwc"}
    pixels = pipeline(content | {"tensor": tensor})[1].run(np.full((2, 2, 4), 9, "u1")).pixels
    assert pixels[0, :2].tolist() == [[0, 1, 1, 0.5], [8, 8, 4, 1.125]]
    with pytest.raises(InputError, match=r"tensor.mean .*one number, or 4"):
        spec_from(content | {"tensor": {"mean": [1, 2, 3]}})


@pytest.mark.parametrize(
    ("count", "sampling", "frames"),
    [
        (10, "uniform", [0, 3, 6, 9]),
        (9, "first", [0, 1, 2, 3]),
        (9, "center", [2, 3, 4, 5]),
        (2, "uniform", [0, 1, 1, 1]),
    ],
)
def test_a_clip_is_sampled_or_padded_to_its_length(count, sampling, frames):
    content = {"input": "clip", "clip": {"frames": 4, "sampling": sampling}}
    model = pipeline(UNCHANGED | content | {"pad": {"depth_border": "replicate"}})[1]
    output = model.run(np.arange(count, dtype="u1").repeat(18).reshape(count, 2, 3, 3))
    assert output.pixels[:, 0, 0, 0].tolist() == frames
    assert output.geometry[8:] == (count, min(count, 4), 0, 4)


@pytest.mark.parametrize("kind", [".png", ".tiff"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_file_keeps_its_16_bits(kind, channels):
    samples_16_bit = np.random.default_rng(0).integers(0, 65536, (9, 7, channels), np.uint16)
    file = cv2.imencode(kind, samples_16_bit[..., ::-1])[1].tobytes()
    expected = np.broadcast_to(samples_16_bit, (9, 7, 3))
    spec, model = pipeline(
        {"input_dtype": "uint16", "resize": {"mode": "none"}, "tensor": {"layout": "hwc"}}
    )
    assert spec.tensor.divide_by == 65535
    uploads = [file, np.array(expected)]
    if channels == 1:
        uploads.append(encoded(Image.fromarray(samples_16_bit[..., 0]), kind[1:]))
    for upload in uploads:
        assert np.array_equal(np.rint(model.run(upload).pixels * 65535.0), expected)
    for file_8_bit in (photo(), encoded(noise(4, 4)), encoded(noise(4, 4), "TIFF")):
        with pytest.raises(Refused, match="of 8 bits, and this pipeline takes 16"):
            model.run(file_8_bit)


@pytest.mark.parametrize(
    ("content", "source", "message"),
    [
        (
            {"input": "clip"},
            random_array(4, 4, 3, dtype="u1"),
            r"\(4, 4, 3\); pass RGB uint8 of shape \(T, H, W, 3\)",
        ),
        (
            {"channels": 5},
            random_array(4, 4, 3, dtype="u1"),
            r"\(4, 4, 3\); pass uint8 of shape \(H, W, 5\)",
        ),
        (
            {"input": "raw", "input_dtype": "uint16"},
            random_array(4, 4, 3),
            "a float32 array .*uint16",
        ),
        ({"input": "volume"}, photo(), "not a .npy file"),
        ({"input": "clip"}, random_array(0, 4, 4, 3, dtype="u1"), "no pixels"),
        (
            {"input": "signal", "resize": {"width": 8}},
            random_array(9, 3, dtype="u1"),
            "9 samples, over the length of 8",
        ),
        ({"input_dtype": "float32"}, random_array(4, 4, 3) * np.nan, "NaN or infinity"),
        (
            {"input_dtype": "float32", "tensor": {"dtype": "float16"}},
            random_array(4, 4, 3) * 1e4,
            "largest float16",
        ),
        (
            {"input": "clip", "limits": {"megapixels": 0.001}},
            random_array(11, 10, 10, 3, dtype="u1"),
            "10x10x11, over",
        ),
        ({"input": "clip"}, random_array(200, 1, 1, 3, dtype="u1"), "limits.output_megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_input_that_does_not_fit_is_refused_with_its_cause(content, source, message):
    with pytest.raises(Refused, match=message):
        pipeline(content)[1].run(source)


def test_the_server_itself_counts_every_frame():
    run = bare_graph({"input": "clip", "limits": {"megapixels": 0.001}} | UNCHANGED, "python")
    assert run(random_array(10, 10, 10, 3, dtype="u1"))[0][0].shape == (10, 10, 10, 3)
    with pytest.raises(RuntimeError, match="image refused: it is 10x10x11"):
        run(random_array(11, 10, 10, 3, dtype="u1"))


@pytest.mark.parametrize(
    "content",
    [
        {"input": "clip"},
        {"channels": 4},
        {"input_dtype": "uint16"},
        {"resize": {"filter": "opencv_area"}},
        {"decode": {"reduced": True}},
    ],
    ids=str,
)
def test_a_feature_that_dali_lacks_selects_or_suggests_the_python_engine(content):
    assert spec_from(content).engine == "python"
    for needs_dali in ({"engine": "dali"}, {"serving": {"device": "gpu"}}):
        with pytest.raises(InputError, match=r"DALI.*--engine python"):
            spec_from(content | needs_dali)


@pytest.mark.parametrize(
    ("size", "decoded"),
    [
        ((600, 800), (75, 100)),
        ((300, 404), (75, 101)),
        ((301, 400), (301, 400)),
        ((90, 120), (90, 120)),
    ],
)
@pytest.mark.parametrize("name", ["opencv_linear", "pillow_bicubic"])
def test_a_reduced_decoding_equals_opencvs_and_keeps_the_geometry(size, decoded, name):
    content = {"resize": {"height": 96, "width": 96, "filter": name}, "decode": {"reduced": True}}
    spec, model = pipeline(content)
    file = encoded(scene(*size), "JPEG", orientation=6)
    image, output = decode_for(spec, file), model.run(file)
    assert image.rgb.shape[:2] == decoded[::-1] and output.geometry[:2] == size[::-1]
    assert compare(spec, image, output).ok
