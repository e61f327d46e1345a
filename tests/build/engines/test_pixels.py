"""These tests compare the pixels of both engines with the reference, OpenCV, Pillow and numpy."""

from contextlib import suppress

import cv2
import numpy as np
import PIL.Image
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from preproc_gen.build.engines.dali.build import build_model
from preproc_gen.build.engines.dali.serialized import parse
from preproc_gen.checks.verify.comparison import TOLERANCES, compare
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.decode import Decoded
from preproc_gen.resolve.loading import spec_from
from tests.support import ROOT
from tests.support.graphs import PLAIN_PIXELS, bare_graph, merged, pipeline
from tests.support.images import encoded, noise

NUMPY_MODES = {
    "reflect": "reflect",
    "symmetric": "symmetric",
    "replicate": "edge",
    "circular": "wrap",
}


def one_of(*values):
    return st.sampled_from(values)


def section(required=None, **optional):
    """Return a strategy for a section of a spec, with all required keys and any optional ones."""
    return st.fixed_dictionaries(required or {}, optional=optional)


SIDE = st.integers(8, 96)
TARGET = {"height": SIDE, "width": SIDE, "filter": one_of(*TOLERANCES)}
ROUNDING = one_of("half_even", "half_up", "floor", "ceil")
COLOURING = st.one_of(
    section(fill=st.lists(st.integers(0, 255), min_size=3, max_size=3) | st.integers(0, 255)),
    section({"border": one_of(*NUMPY_MODES)}),
    section({"after_normalize": st.just(True)}, fill=one_of(0, -1.5)),
)
MARGINS = section({side: st.integers(0, 40) for side in ("top", "bottom", "left", "right")})
SHAPES = st.one_of(
    section({"resize": section(TARGET | {"mode": st.just("fit_height")}, rounding=ROUNDING)}),
    section(
        {"resize": section(TARGET | {"mode": st.just("least_change")}, multiple=one_of(7, 16))}
    ),
    section(
        {
            "resize": section(TARGET, upscale=st.booleans(), rounding=ROUNDING | st.just("dali")),
            "pad": section(
                sides=one_of("two-sided", "one-sided", "none"),
                stride=one_of(8, 32),
                axes=one_of("height", "width", "both"),
                odd_pixel=one_of("start", "end"),
            ),
        }
    ),
    section(
        {
            "resize": section(TARGET | {"mode": one_of("stretch", "none", "not_larger")}),
            "pad": section({"margins": MARGINS}),
        }
    ),
    section(
        {
            "resize": section(
                TARGET | {"mode": one_of("not_smaller", "stretch")}, rounding=ROUNDING
            ),
            "crop": section({"height": st.integers(1, 8), "width": st.integers(1, 8)}),
        }
    ),
)
TENSORS = section(
    {"color": one_of("rgb", "bgr", "gray"), "layout": one_of("chw", "hwc"), "mask": st.booleans()},
    dtype=one_of("float32", "float16", "uint8"),
    mean=st.just([0.4, 0.5, 0.6]) | st.just(0.5),
    std=st.just([0.2, 0.25, 0.3]),
)


@pytest.mark.slow
@settings(max_examples=120)
@given(
    SHAPES,
    COLOURING,
    TENSORS,
    one_of("encoded", "raw"),
    one_of("cpu", "gpu"),
    st.lists(st.tuples(st.integers(1, 300), st.integers(1, 300)), min_size=3, max_size=3),
)
def test_any_valid_spec_matches_the_reference(
    engine, shape, colouring, tensor, source, device, sizes
):
    content = shape | {"tensor": tensor, "input": source, "serving": {"device": device}}
    if "pad" in shape:
        content["pad"] = shape["pad"] | colouring
    try:
        spec_from(content | {"engine": engine})
    except InputError:
        reject()
    spec, graph = pipeline(content, engine)
    for size in sizes:
        image = noise(*size)
        result = compare(spec, Decoded(image), graph.run(image))
        assert result.ok, result


@pytest.mark.parametrize(
    "size",
    [(427, 640), (1080, 1920), (1920, 3200), (3001, 4001), (2016, 1512), (2, 3000)],
    ids=str,
)
def test_whole_and_fractional_ratios_are_within_one_level_of_opencv(engine, size):
    image = noise(*size)
    output = pipeline({"input": "raw", **PLAIN_PIXELS}, engine)[1].run(image)
    _, _, height, width, top, left, _, _ = output.geometry
    content = output.pixels[top : top + height, left : left + width]
    assert cv2.absdiff(content, cv2.resize(image, (width, height))).max() <= 1


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("border", NUMPY_MODES)
@pytest.mark.parametrize("size", [(5, 7), (1, 1), (2, 64)], ids=str)
def test_a_border_wider_than_the_image_equals_numpy_pad(engine, border, layout, size):
    image = noise(*size)
    output = pipeline(
        {
            "resize": {"height": 64, "width": 64, "upscale": False},
            "pad": {"border": border},
            "tensor": {"layout": layout, "dtype": "uint8"},
        },
        engine,
    )[1].run(image)
    margins = [((64 - side) // 2, (65 - side) // 2) for side in size]
    expected = np.pad(image, [*margins, (0, 0)], NUMPY_MODES[border])
    assert np.array_equal(
        output.pixels, expected if layout == "hwc" else expected.transpose(2, 0, 1)
    )


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("color", ["rgb", "bgr"])
def test_every_form_of_tensor_has_each_channel_in_its_place(engine, color, layout, dtype):
    margins = {"top": 1, "bottom": 2, "left": 3, "right": 4}
    content = {
        "resize": {"mode": "none"},
        "pad": {"margins": margins, "fill": [1, 2, 3]},
        "tensor": {"color": color, "layout": layout, "dtype": dtype, "divide_by": 1},
    }
    graph = pipeline(content, engine)[1]
    for size in ((20, 30), (21, 30), (1, 9), (9, 1), (1, 1)):
        image = noise(*size)
        expected = cv2.copyMakeBorder(image, 1, 2, 3, 4, cv2.BORDER_CONSTANT, value=(1, 2, 3))
        expected = expected[..., ::-1] if color == "bgr" else expected
        pixels = graph.run(image).pixels
        assert np.array_equal(pixels if layout == "hwc" else pixels.transpose(1, 2, 0), expected)


def test_margins_and_a_colour_equal_copy_make_border(engine):
    image, margins = noise(20, 30), {"top": 1, "bottom": 2, "left": 3, "right": 40}
    content = {"resize": {"mode": "none"}, "pad": {"margins": margins, "fill": [1, 2, 3]}}
    expected = cv2.copyMakeBorder(image, 1, 2, 3, 40, cv2.BORDER_CONSTANT, value=(1, 2, 3))
    assert np.array_equal(pipeline(content | PLAIN_PIXELS, engine)[1].run(image).pixels, expected)


@pytest.mark.parametrize(
    "content",
    [
        {},
        {"pad": {"sides": "one-sided"}},
        {"pad": {"sides": "one-sided", "stride": 32}},
        {"preset": "detr"},
        {"preset": "ppyoloe"},
        {"pad": {"sides": "none"}, "tensor": {"mask": True}},
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_result_does_not_depend_on_its_batch_neighbours(engine, content):
    run = bare_graph(content, engine)
    files = [encoded(noise(*size)) for size in ((427, 640), (1080, 1920), (90, 31), (500, 700))]
    # Outputs of different shapes share a batch only when Triton merges requests, as here.
    together = merged(spec_from(content | {"engine": engine}), files)
    for index, file in enumerate(files):
        for batch, alone in zip(together, run(file), strict=True):
            assert np.array_equal(batch[index], alone[0])


@pytest.mark.parametrize("name", TOLERANCES)
def test_each_tolerance_holds_and_the_measured_error_is_documented(name):
    content = {"resize": {"mode": "stretch", "height": 224, "width": 300, "filter": name}}
    sizes = ((97, 131), (480, 640), (104, 352), (720, 1280), (225, 299))
    images = [noise(*size) for size in sizes]
    measured = {}
    for engine in ("dali", "python"):
        with suppress(InputError):
            spec, graph = pipeline(content | {"input": "raw"}, engine)
            results = [compare(spec, Decoded(image), graph.run(image)) for image in images]
            measured[engine] = int(max(result.content_error for result in results))
    assert max(measured.values()) <= TOLERANCES[name] <= 2, measured
    cells = f"| {measured.get('dali', 'refused')} | {measured['python']} |"
    rows = (ROOT / "docs/reference/presets.md").read_text().splitlines()
    assert any(row.startswith(f"| `{name}`") and cells in row for row in rows), cells


@pytest.mark.parametrize("formula", ["opencv", "pillow"])
def test_grey_equals_each_librarys_formula(engine, formula):
    colours = np.indices((256, 256, 64), np.uint8).reshape(3, 2048, 2048).transpose(1, 2, 0)
    colours = np.ascontiguousarray(
        colours * np.uint8([1, 1, 4]) + noise(2048, 2048) % 4 * np.uint8([0, 0, 1])
    )
    by_library = {
        "opencv": cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY),
        "pillow": np.asarray(PIL.Image.fromarray(colours).convert("L")),
    }
    assert not np.array_equal(*by_library.values())
    tensor = {"dtype": "uint8", "color": "gray", "gray_formula": formula}
    graph = pipeline({"input": "raw", "resize": {"mode": "none"}, "tensor": tensor}, engine)[1]
    assert np.array_equal(graph.run(colours).pixels, by_library[formula][None])


@pytest.mark.parametrize(("size", "width"), [((32, 100), 150), ((31, 100), 155), ((20, 900), 320)])
def test_paddleocr_keeps_the_ratio_up_to_its_width(engine, size, width):
    image = noise(*size)
    pixels = pipeline({"preset": "paddleocr"}, engine)[1].run(image).pixels
    expected = cv2.resize(image[..., ::-1], (width, 48)).transpose(2, 0, 1) / 127.5 - 1
    assert pixels.shape == (3, 48, 320) and not pixels[..., width:].any()
    assert np.abs(pixels[..., :width] - expected).max() <= 1.001 / 127.5


@pytest.mark.parametrize("name", ["opencv_linear", "opencv_cubic"])
def test_a_sliver_is_cropped_without_being_enlarged_whole(engine, name):
    rule = {"mode": "not_smaller", "height": 200, "width": 200, "filter": name}
    spec, graph = pipeline({"resize": rule, "crop": {"height": 64, "width": 64}}, engine)
    image = noise(3, 1400)
    assert compare(spec, Decoded(image), graph.run(image)).ok


@pytest.mark.skipif(PIL.__version__ < "13", reason="older versions do the width first")
@pytest.mark.parametrize("size", [(1245, 265), (265, 1245), (400, 100), (426, 325), (427, 325)])
def test_bicubic_follows_pillows_own_order_of_passes(engine, size):
    image = noise(*size)
    rule = {"mode": "stretch", "height": 224, "width": 224, "filter": "pillow_bicubic"}
    expected = np.asarray(PIL.Image.fromarray(image).resize((224, 224), PIL.Image.BICUBIC))
    pixels = pipeline({"resize": rule} | PLAIN_PIXELS, engine)[1].run(image).pixels
    assert cv2.absdiff(pixels, expected).max() <= TOLERANCES["pillow_bicubic"]


# Each is a resize before a crop of 24x24, and the number of axes on which the crop shows an edge.
CROPS = [
    ({"mode": "not_smaller", "height": 26, "width": 26}, 0),
    ({"mode": "not_smaller", "height": 25, "width": 25}, 2),
    ({"mode": "not_smaller", "height": 24, "width": 24}, 2),
    ({"mode": "stretch", "height": 24, "width": 30}, 1),
    ({"mode": "stretch", "height": 30, "width": 24}, 1),
]


@pytest.mark.parametrize("name", ["pillow_bilinear", "pillow_bicubic", "pillow12_lanczos"])
@pytest.mark.parametrize("rule", [rule for rule, _ in CROPS], ids=str)
def test_dali_matches_pillow_at_the_edges_of_tiny_and_thin_images(name, rule):
    content = {"resize": rule | {"filter": name}, "crop": {"height": 24, "width": 24}}
    spec, graph = pipeline(content | {"input": "raw"}, "dali")
    extreme_sizes = [(1, 1), (1, 9), (9, 1), (2, 2), (3, 400), (400, 3), (24, 24), (300, 310)]
    for size in [*extreme_sizes, *np.random.default_rng(0).integers(1, 120, (12, 2)).tolist()]:
        black_and_white = noise(*size) // 128 * 255
        result = compare(spec, Decoded(black_and_white), graph.run(black_and_white))
        assert result.ok, (size, result)


@pytest.mark.parametrize(("rule", "visible_axes"), CROPS, ids=str)
def test_dali_corrects_a_bilinear_edge_only_on_an_axis_where_it_shows(rule, visible_axes):
    content = {"resize": rule | {"filter": "pillow_bilinear"}, "crop": {"height": 24, "width": 24}}
    operators = [operator.name for operator in parse(build_model(spec_from(content))).operators]
    # One resize is the image's, and each of the others computes the correction for one axis.
    assert operators.count("Resize") == 1 + visible_axes


@pytest.mark.parametrize("sides", ["two-sided", "one-sided"])
def test_padding_is_fused_with_normalising(sides):
    model = build_model(spec_from({"pad": {"sides": sides}}))
    operators = [operator.name for operator in parse(model).operators]
    assert operators.count("CropMirrorNormalize") == 1
    assert not {"Crop", "Pad"} & set(operators)
