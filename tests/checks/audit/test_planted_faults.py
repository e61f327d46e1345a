"""An audit of hand-written DALI graphs names exactly the faults that were planted in them."""

import random

import numpy as np
import pytest

from preproc_gen.checks.audit.diagnosis import diagnose, expected_spec
from preproc_gen.checks.audit.observation import observe
from preproc_gen.checks.audit.subject import ServedStep, Subject
from preproc_gen.resolve.settings import Layer
from tests.support import handwritten
from tests.support.handwritten import FAULTS


def _fault_combinations():
    """Return six random pairs and six random triples of faults, each joined with dashes."""
    generator, combinations = random.Random(6), []
    for count in (2,) * 6 + (3,) * 6:
        faults = set(generator.sample(FAULTS, count))
        # One-sided padding has no odd pixel to misplace.
        while faults >= {"padding_sides", "odd_padding_side"} or faults in combinations:
            faults = set(generator.sample(FAULTS, count))
        combinations.append(faults)
    return ["-".join(sorted(faults)) for faults in combinations]


def findings_for(pipeline):
    def send(file):
        # Feeding one batch at a time needs a pipeline that does not prefetch.
        (batch,) = pipeline.run(FILE=[np.frombuffer(file, np.uint8)])
        return np.array(batch[0])

    observation = observe(Subject("graph", send, False, steps=[ServedStep("graph", "dali")]))
    expected = expected_spec(observation, [Layer("the test", {"preset": "ultralytics"})])
    return {finding.cause: finding for finding in diagnose(observation, expected, "ultralytics")}


def test_a_faultless_graph_has_no_finding():
    assert findings_for(handwritten.letterbox([], prefetch_queue_depth=1)) == {}


def test_the_usual_recipe_has_four_faults_each_with_evidence_severity_and_fix():
    findings = findings_for(handwritten.usual_recipe(prefetch_queue_depth=1))
    assert sorted(findings) == ["antialias", "odd_padding_side", "size_rounding", "subpixel_scale"]
    text = findings["odd_padding_side"].as_text()
    assert "640x427: the top offset is 107 instead of 106" in text
    assert 'Fix: pass rounding="truncate" to crop' in text
    assert "Severity medium" in findings["antialias"].as_text()


@pytest.mark.parametrize("name", [*FAULTS, *_fault_combinations()])
def test_exactly_the_planted_faults_are_named(name):
    faults = name.split("-")
    assert sorted(findings_for(handwritten.letterbox(faults, prefetch_queue_depth=1))) == faults
