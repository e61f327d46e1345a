"""These tests cover CTC decoding, dictionaries and pages. tests/upstream has the real models."""

import numpy as np
import pytest

import preproc_gen
from preproc_gen.client import Client, InputError
from tests.support import networks
from tests.support.commands import cli_json, refusal
from tests.support.images import encoded, noise

LETTERS = list("abcdef")
FLAG, WIDE_SPACE = "\U0001f1e9\U0001f1ea", "\u3000"


def recogniser(here, lines, classes, text, newline="\n", **model):
    """Return the spec of a recogniser that reads `text` in any image.

    `lines` is its dictionary file. `classes` holds the character that each class of its output
    really stands for, with "" for the blank.
    """
    steps = [classes.index(step) for character in text for step in ("", character, character)]
    steps += [classes.index("")] * (40 - len(steps))
    logits = 9 * np.eye(len(classes), dtype=np.float32)[steps]
    path = networks.constant(here / "rec.onnx", {"out": logits[None]}, "float[1,3,48,320] x")
    (here / "keys.txt").write_bytes((newline.join(lines) + newline).encode())
    model = {"path": path, "decoder": "ctc", "labels": "keys.txt", **model}
    return {"name": "text", "preset": "paddleocr", "engine": "python", "model": model}


def read(spec, image=None):
    """Generate the pipeline, and return the text that it reads in the image, or in noise."""
    preproc_gen.generate(spec, "models")
    return Client.local("models").read(noise(20, 90) if image is None else image)[0]


# For each case: the dictionary's lines, the network's classes, and the text that it reads.
DICTIONARIES = {
    "PaddleOCR": (LETTERS, ["", *LETTERS, " "], "faa ce"),
    "no class for the space": (LETTERS, ["", *LETTERS], "face"),
    "a space first": ([" ", *LETTERS, "ch"], ["", " ", *LETTERS, "ch"], "fa ce"),
    "a space inside": (["a", " ", "b", "ch"], ["", "a", " ", "b", "ch", " "], ["b", " ", "ch"]),
    "a space last": ([*LETTERS, "ch", " "], ["", *LETTERS, "ch", " "], "fa ce"),
    "a wide space and a flag": (
        [WIDE_SPACE, *LETTERS, FLAG],
        ["", WIDE_SPACE, *LETTERS, FLAG, " "],
        ["f", WIDE_SPACE, FLAG],
    ),
    "a line separator": (["\u2028", *LETTERS, "ch"], ["", "\u2028", *LETTERS, "ch"], "face"),
    "a named blank": (["<blank>", *LETTERS], ["", *LETTERS, " "], "fa ce"),
    "a named blank last": ([*LETTERS, "<space>", "[CTCblank]"], [*LETTERS, " ", ""], "fa ce"),
    "the blank last": (LETTERS, [*LETTERS, ""], "face"),
    "numbered tokens": (["<blk> 0", "a 1", "  2", "b 3"], ["", "a", " ", "b"], "a b"),
}


@pytest.mark.parametrize("case", DICTIONARIES)
def test_each_kind_of_dictionary_gives_the_right_characters(case, here):
    lines, classes, text = DICTIONARIES[case]
    assert read(recogniser(here, lines, classes, text, "\r\n")).texts == ["".join(text)]


@pytest.mark.parametrize(
    ("lines", "classes", "blank"),
    [
        (["-", *LETTERS], ["", *LETTERS], 0),
        (LETTERS, [*LETTERS, " ", ""], -1),
        (LETTERS, [*LETTERS[:2], "", *LETTERS[2:]], 2),
    ],
    ids=["a placeholder", "two extra classes", "in the middle"],
)
def test_an_unclear_blank_is_refused_until_the_key_names_it(lines, classes, blank, here):
    with pytest.raises(InputError, match=r"model\.blank"):
        read(recogniser(here, lines, classes, "face"))
    assert read(recogniser(here, lines, classes, "face", blank=blank)).texts == ["face"]


def test_a_missing_wrong_or_contradicted_dictionary_is_refused(here):
    recogniser(here, ["<blank>", *LETTERS], ["", *LETTERS], "face")
    flags = ["generate", "--model=rec.onnx", "--preset=paddleocr", "--decoder=ctc"]
    assert "holds no dictionary" in refusal(*flags)
    assert "has 80 characters" in refusal(*flags, "--labels=coco")
    assert "'<blank>' as class 0" in refusal(*flags, "--labels=keys.txt", "--set=model.blank=-1")
    (here / "keys.txt").write_text("\n".join(["", *LETTERS]))
    assert "empty line at its start" in refusal(*flags, "--labels=keys.txt")


def test_arabic_is_returned_in_logical_order(here):
    word = "\u0633\u0644\u0627\u0645"
    assert read(recogniser(here, list(word), ["", *word, " "], word[::-1])).texts == [word]


def test_one_line_has_its_corners_a_score_and_an_error_rate(here):
    line = read(recogniser(here, LETTERS, ["", *LETTERS], "face"))
    assert line.corners[0, 2].tolist() == [90, 20] and not line.truncated
    assert line.scores == pytest.approx([1], abs=1e-3)
    (here / "a.png").write_bytes(encoded(noise(20, 90)))
    (here / "a.txt").write_text("fade")
    (here / "Label.txt").write_text('a.png\t[{"transcription": "fade"}, {"transcription": "###"}]')
    for labels in ([], ["--annotations=Label.txt"]):
        assert cli_json("eval", "--repository=models", "--images=.", *labels)["cer"] == 0.25


def test_a_line_with_more_characters_than_the_network_has_steps_is_truncated(here):
    assert read(recogniser(here, LETTERS, ["", *LETTERS], "face"), noise(20, 500)).truncated


def page_reader(here, **detector):
    """Return the spec of a pipeline that takes each dark bar for a line, and reads "face" in it."""
    graph = """(float[N,3,H,W] x) => (float[N,1,H,W] map) {
        channels = Constant <value_ints = [1]> ()
        scale = Constant <value_float = -20.0> ()
        grey = ReduceMax(x, channels)
        logits = Mul(grey, scale)
        map = Sigmoid(logits) }"""
    line = recogniser(here, LETTERS, ["", *LETTERS], "face") | {"region": {"cut": "quad"}}
    return {
        "preset": "ppocr",
        "engine": "python",
        "resize": {"height": 64, "width": 64},
        "model": {"path": networks.save(here / "det.onnx", graph), **detector},
        "then": [line],
    }


def page_of_bars(height, width, bars):
    """Return a white page with a black bar in each of these boxes."""
    page = np.full((height, width, 3), 255, np.uint8)
    for left, top, right, bottom in bars:
        page[top:bottom, left:right] = 0
    return page


def test_a_page_of_1300_lines_is_complete_by_default(here):
    bars = [(x, y, x + 12, y + 4) for y in range(8, 788, 12) for x in range(8, 488, 24)]
    text = read(page_reader(here), page_of_bars(800, 512, bars))
    assert (len(text), text.truncated) == (1300, False)


def test_a_page_that_max_detections_cuts_short_is_truncated(here):
    page = page_of_bars(64, 64, [(8, top, 40, top + 4) for top in (8, 28, 48)])
    text = read(page_reader(here, max_detections=2), page)
    assert (len(text), text.truncated) == (2, True)


def test_a_page_of_40000_pixels_keeps_every_line(here):
    # Some of the lines lie across the seams, which are at 1600, 2000, 3200 and so on.
    tops = [20, 1597, 1997, 3300, 32_765, 39_980]
    page = page_of_bars(40_000, 64, [(12, top, 52, top + 6) for top in tops])
    text = read(page_reader(here), page)
    assert text.corners[:, :, 1].mean(axis=1) == pytest.approx(np.add(tops, 3), abs=2)
    assert text.corners[:, :, 0].mean(axis=1) == pytest.approx([32] * 6, abs=2)


def test_a_line_too_long_for_the_recogniser_is_read_in_pieces(here):
    text = read(page_reader(here), page_of_bars(40, 5000, [(20, 15, 4980, 25)]))
    starts, ends = text.corners[:, 0, 0], text.corners[:, 1, 0]
    assert starts[0] < 20 and ends[-1] > 4980 and starts[1:] == pytest.approx(ends[:-1], abs=1)
    assert len(text) > 10 and not text.truncated
