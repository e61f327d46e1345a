"""PP-OCRv4 against RapidOCR, whose package holds the three files."""

from pathlib import Path

import numpy as np
import pytest
import rapidocr_onnxruntime

from preproc_gen.client import Client
from preproc_gen.serving.server.local import LocalServer
from tests.support.commands import FEWER_CASES, cli, cli_json, generate
from tests.support.pages import LINES, characters_right, page, pages

MODELS = Path(rapidocr_onnxruntime.__file__).with_name("models")
DETECTOR, DIRECTION, RECOGNISER = (
    next(MODELS.glob(f"*_{each}_*")) for each in ("det", "cls", "rec")
)
FLAGS = ["--preset=ppocr", "--model", DETECTOR]
PAGES = pages()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    generate(folder, "python", *FLAGS, "--then", DIRECTION, "--then", RECOGNISER, "--engine=python")
    generate(folder, "dali", *FLAGS, "--then", RECOGNISER, "--set=limits.megapixels=0.6")
    return folder


@pytest.mark.parametrize("kind", PAGES)
def test_as_many_characters_are_right_as_rapidocrs(models, kind):
    picture, lines = PAGES[kind]
    (ours,) = Client.local(models, "python", concurrency=1).read(picture)
    theirs = rapidocr_onnxruntime.RapidOCR()(np.array(picture)[..., ::-1].copy())[0] or []
    assert characters_right(lines, ours.texts) >= characters_right(
        lines, [each[1] for each in theirs]
    )
    assert len(ours) == len(lines)
    if kind == "upright":
        assert ours.corners == pytest.approx(np.array([each[0] for each in theirs]), abs=2)


def test_served_by_dali_with_no_direction_model(models, here):
    page(LINES).save("a.png")
    (here / "a.txt").write_text("\n".join(LINES))
    with LocalServer(models) as server:
        there = ["--url", server.url, "--name=dali"]
        assert cli_json("eval", "--images=.", *there)["cer"] == 0
        line = cli_json("infer", "a.png", *there, "--draw=out")
        assert line["texts"][1] == LINES[1] and np.shape(line["corners"]) == (6, 4, 2)
        assert cli("verify", models, *there).stdout.endswith("match the reference.\n")


def test_a_long_line_is_read_by_the_recogniser_alone(here):
    cli("generate", "--preset=paddleocr", "--model", RECOGNISER, "--decoder=ctc", FEWER_CASES)
    line = page(LINES[1:2]).crop((40, 45, 670, 90))
    assert Client.local("model_repository").read(line)[0].texts[0].strip() == LINES[1]


def test_labels_are_the_recognisers_dictionary(models, here):
    own = Client.local(models, "python").spec["then"][-1]["model"]["labels"]
    (here / "keys.txt").write_text("\n".join(each.upper()[0] for each in own))
    cli("generate", *FLAGS, "--then", RECOGNISER, "--labels=keys.txt", "--engine=python")
    assert Client.local("model_repository").read(page(LINES))[0].texts[1] == LINES[1].upper()
