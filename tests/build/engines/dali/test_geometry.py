"""These tests compare the sizes that the graph computes with those that Python computes."""

import numpy as np
import pytest
from nvidia.dali import fn

from preproc_gen.build.engines.dali import geometry
from preproc_gen.build.engines.dali.build import serialize
from preproc_gen.build.engines.dali.runner import Runner
from preproc_gen.protocol.tensors import Signature
from preproc_gen.reference.geometry import place
from preproc_gen.resolve.loading import spec_from
from tests.support.graphs import DALI_PRESETS, PLAIN_PIXELS, pipeline
from tests.support.images import noise


def size_graph(spec, with_placement=True):
    """Return a function that runs the graph's arithmetic on a [2, N] table of sizes at once.

    N is at most 8192, since DALI reverses longer tensors wrongly.
    The graph finds a side's partner by reversing the pair, so the widths go in backwards.
    """
    tables = [Signature(name, "float64", (-1,)) for name in ("source", "target")]

    def graph(inputs):
        source, target = inputs.values()
        resized = geometry.resized_size(spec.resize, source, target)
        offset = geometry.placement(spec, resized, target)[0] if with_placement else target
        return [resized + 0 * source, fn.copy(offset)]

    runner = Runner(serialize(graph, tables, tables), 1, 2)

    def run(sizes):
        target = np.full(sizes.shape, [[spec.resize.height], [spec.resize.width]], np.float64)
        source = np.concatenate([sizes[0], sizes[1, ::-1]], dtype=np.float64)
        outputs = runner.run({"source": [source], "target": [target.ravel()]})
        halves = [batch[0].reshape(2, -1) for batch in outputs]
        return [np.stack([heights, widths[::-1]]) for heights, widths in halves]

    return run


@pytest.mark.parametrize(("height", "width"), [(640, 640), (384, 672)])
@pytest.mark.slow
def test_every_size_up_to_4096_equals_the_yolo_letterbox(height, width):
    run = size_graph(spec_from({"resize": {"height": height, "width": width}}))
    target = np.array([[height], [width]])
    for first in range(1, 4097, 2):
        sizes = np.mgrid[first : first + 2, 1:4097].reshape(2, -1)
        # numpy's float64 and rint are Python's float and round.
        expected = np.maximum(np.rint(sizes * (target / sizes).min(axis=0)), 1)
        resized, offset = run(sizes)
        assert np.array_equal(resized, expected)
        assert np.array_equal(offset, np.rint((target - expected) / 2 - 0.1))


@pytest.mark.parametrize("preset", DALI_PRESETS)
def test_each_presets_sizes_equal_the_reference(preset):
    spec = spec_from({"preset": preset})
    # These modes take one pair at a time, which is slow.
    takes_one_pair = spec.resize.mode in ("fit_height", "at_least")
    sizes = np.random.default_rng(1).integers(1, 4097, (2, 1024 if takes_one_pair else 8192))
    run = size_graph(spec, with_placement=False)
    parts = np.hsplit(sizes, 1024 if takes_one_pair else 1)
    resized = np.hstack([run(part)[0] for part in parts])
    assert resized.T.tolist() == [list(place(spec, *size)[2:4]) for size in sizes.T.tolist()]


@pytest.mark.parametrize("rounding", ["half_even", "half_up", "floor"])
def test_a_crops_offset_equals_the_reference_under_each_rounding(rounding):
    resize = {"mode": "not_smaller", "height": 10, "width": 10}
    spec, graph = pipeline(
        {"resize": resize, "crop": {"height": 8, "width": 7, "rounding": rounding}}
    )
    for width in range(10, 16):
        assert graph.run(noise(10, width)).geometry == place(spec, 10, width)


@pytest.mark.parametrize(
    ("size", "exact", "native"),
    [((721, 1280), 360, 361), ((853, 1280), 426, 427), ((723, 1280), 362, 362)],
)
def test_dali_native_differs_from_python_at_ties(size, exact, native):
    for preset, height in (("ultralytics", exact), ("dali-native", native)):
        white = np.full((*size, 3), 255, np.uint8)
        output = pipeline({"preset": preset, **PLAIN_PIXELS})[1].run(white)
        assert output.geometry[2] == (output.pixels[:, 0, 0] == 255).sum() == height


def test_rounding_up_never_exceeds_the_target():
    content = {"resize": {"height": 224, "width": 224, "rounding": "ceil"}}
    graph = pipeline(content | {"pad": {"sides": "one-sided"}})[1]
    assert graph.run(noise(1500, 829)).geometry[2:4] == (224, 124)


def test_dali_natives_geometry_is_the_size_that_dali_chose():
    settings = {"preset": "dali-native", "input": "raw", "pad": {"sides": "none"}, **PLAIN_PIXELS}
    graph = pipeline(settings | {"resize": {"height": 48, "width": 80}})[1]
    # Every one of these has a side that ends in exactly .5, or near it in float32.
    ties = [(k * (2 * n + 1), 160 * k) for k in (1, 3, 5, 7) for n in range(48)]
    ties += [(96 * k, k * (2 * n + 1)) for k in (1, 3, 7) for n in range(80)]
    for size in [*ties, (1, 1), (1, 900), (900, 1), (333, 500)]:
        output = graph.run(noise(*size))
        assert output.pixels.shape[:2] == output.geometry[2:4], size
