"""These tests compare the presets with numbers that support/record_upstream.py recorded."""

import json
from itertools import groupby

import numpy as np
import pytest

from preproc_gen.build.graph.contract import contract_of
from preproc_gen.build.graph.steps import ensembles_of
from preproc_gen.checks.verify.comparison import TOLERANCES
from preproc_gen.protocol.geometry import from_output
from tests.support.graphs import pipeline
from tests.support.record_upstream import RECORDING, image_of, samples

RECORDED = [
    (content, list(entries))
    for content, entries in groupby(json.loads(RECORDING.read_text()), lambda entry: entry["spec"])
]


@pytest.mark.parametrize(("content", "entries"), RECORDED, ids=[str(spec) for spec, _ in RECORDED])
def test_a_preset_gives_upstreams_numbers(engine, content, entries):
    spec, graph = pipeline(content | {"input": "raw"}, engine)
    fit = contract_of(spec, ensembles_of(spec)[spec.name]).fit
    level = 1 / (255 * min(spec.tensor.std))
    for entry in entries:
        output = graph.run(image_of(*entry["size"]))
        assert list(output.pixels.shape[1:]) == entry["canvas"]
        error = np.abs(samples(output.pixels) - entry["samples"]).max()
        assert error <= TOLERANCES[spec.resize.filter] * level + 1e-4
        if "placed" in entry:
            geometry = from_output(np.array(output.geometry), fit)
            assert list(output.geometry[2:6]) == entry["placed"]
            assert list(geometry.ratio) == entry["ratio"]
            assert entry["padding"] in (None, list(geometry.padding))
