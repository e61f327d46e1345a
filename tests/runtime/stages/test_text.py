"""CTC's rule, dictionaries and the error rate. tests/upstream has the real models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preproc_gen.checks.evaluate.text import edit_distance
from preproc_gen.client import Client
from tests.support import networks
from tests.support.commands import cli, cli_json, refusal
from tests.support.images import encoded, noise

# The blank, then "a", "b", an ideographic space, and the space that is appended.
STEPS = np.eye(5, dtype=np.float32)[[0, 1, 1, 0, 1, 4, 2, 2, 3]]
FLAGS = ["generate", "--model=m.onnx", "--preset=paddleocr", "--decoder=ctc", "--engine=python"]


@pytest.fixture
def model(here):
    networks.constant("m.onnx", {"out": STEPS[None] * 9}, "float[1,3,48,320] x")
    (here / "keys.txt").write_bytes("a\r\nb\r\n\u3000\r\n".encode())


def test_ctc_alone_with_a_dictionary_file_and_its_error_rate(model, here):
    cli(*FLAGS, "--labels=keys.txt")
    (line,) = Client.local("model_repository").read(noise(20, 90))
    assert line.texts == ["aa b\u3000"] and line.corners[0, 2].tolist() == [90, 20]
    assert line.scores == pytest.approx([1], abs=1e-3)
    (here / "a.png").write_bytes(encoded(noise(20, 90)))
    (here / "a.txt").write_text("aacb")
    (here / "Label.txt").write_text('a.png\t[{"transcription": "aacb"}, {"transcription": "###"}]')
    for labels in ([], ["--annotations=Label.txt"]):
        assert (
            cli_json("eval", "--repository=model_repository", "--images=.", *labels)["cer"] == 0.25
        )


def test_a_missing_or_wrong_dictionary_is_refused(model):
    assert "holds no dictionary" in refusal(*FLAGS)
    assert "has 80 characters" in refusal(*FLAGS, "--labels=coco")


@given(st.text("abc", max_size=5), st.text("abc", max_size=5))
def test_the_edit_distance_is_levenshteins(first, second):
    def plainly(a, b):
        if not a or not b:
            return len(a + b)
        changed = plainly(a[1:], b[1:]) + (a[0] != b[0])
        return min(changed, plainly(a[1:], b) + 1, plainly(a, b[1:]) + 1)

    assert edit_distance(first, second) == plainly(first, second)
