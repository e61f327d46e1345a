"""These tests check that no operator that shares its input's memory follows a conditional."""

from typing import get_args

import pytest
from nvidia.dali import fn, types

from preproc_gen.build.engines.dali import serialized
from preproc_gen.build.engines.dali.build import build_model, serialize
from preproc_gen.build.engines.dali.stale_reads import stale_reads
from preproc_gen.protocol.tensors import SECOND_INPUTS, Signature
from preproc_gen.resolve.loading import spec_from
from preproc_gen.spec.network import Port
from preproc_gen.spec.preprocess import Filter
from tests.support.graphs import DALI_PRESETS

DALI_FILTERS = [
    name for name in get_args(Filter) if spec_from({"resize": {"filter": name}}).engine == "dali"
]
OPTIONS = [
    *({"preset": name} for name in DALI_PRESETS),
    *({"resize": {"filter": name}} for name in DALI_FILTERS),
    *({"pad": {"border": name}} for name in ("reflect", "symmetric", "replicate", "circular")),
    {"input": "raw", "tensor": {"color": "bgr", "dtype": "uint8", "layout": "hwc"}},
    {"per_request": ["fill", "size"], "tensor": {"mask": True, "dtype": "float16"}},
    {"resize": {"mode": "none"}, "pad": {"margins": {"top": 3}}},
    {"resize": {"mode": "not_smaller"}, "per_request": ["size"]},
    {"resize": {"mode": "not_smaller"}, "crop": {"height": 9, "width": 9}},
    {"resize": {"upscale": False}, "pad": {"axes": "height", "after_normalize": True}},
    {"resize": {"mode": "least_change", "multiple": 14}},
    {"tensor": {"color": "gray"}},
    {"preset": "detr", "resize": {"multiple": 16}},
    {"pad": {"sides": "none"}, "decode": {"exif_orientation": False}},
    {"pad": {"sides": "one-sided", "stride": 32, "fill": [1, 2, 3]}},
]


def has_conditional(model):
    return any("conditional" in operator.name for operator in serialized.parse(model).operators)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("content", OPTIONS, ids=str)
def test_no_graph_has_a_stale_read_or_a_conditional(content, device):
    # The container's version changes only the names of operators, so one version is enough.
    model = build_model(spec_from(content | {"serving": {"device": device}}))
    assert stale_reads(model) == [] and not has_conditional(model)


def test_a_graph_that_feeds_second_inputs_has_no_conditional():
    shapes = [(1, -1, -1), (1, 2), (1, 2), (1, 2)]
    ports = [
        Port(name=n, dtype="int64", shape=s) for n, s in zip(SECOND_INPUTS, shapes, strict=True)
    ]
    ports.append(Port(name="images", dtype="float32", shape=(1, 3, 640, 640)))
    spec = spec_from({"model": {"path": "m.onnx"}}).changed("model", inputs=ports)
    assert not has_conditional(build_model(spec))


SHARING = {
    "Reshape": lambda node: fn.reshape(node, shape=[-1]),
    "Reinterpret": lambda node: fn.reinterpret(node, dtype=types.UINT8),
    "ExpandDims": lambda node: fn.expand_dims(node, axes=0),
    "Squeeze": lambda node: fn.squeeze(node, axes=[0]),
}


@pytest.mark.parametrize("name", SHARING)
@pytest.mark.parametrize("after", ["split", "merge", "copy"])
def test_the_check_finds_a_planted_stale_read(name, after):
    def graph(inputs):
        predicate = inputs["x"][0] > 0
        yes, no = fn._conditional.split(inputs["x"], predicate=predicate)
        yes = SHARING[name](yes) if after == "split" else yes
        merged = fn._conditional.merge(fn.copy(yes), fn.copy(no), predicate=predicate)
        return [SHARING[name](merged if after == "merge" else fn.copy(merged))]

    tensor = [Signature("x", "uint8", (-1,))]
    assert stale_reads(serialize(graph, tensor, tensor)) == ([] if after == "copy" else [name])
