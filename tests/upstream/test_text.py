"""These tests read pages with PP-OCRv4, whose three files come with RapidOCR, the baseline."""

from pathlib import Path

import numpy as np
import pytest
import rapidocr_onnxruntime

from preproc_gen.client import Client
from preproc_gen.serving.server.local import LocalServer
from tests.support.commands import cli, cli_json, generate
from tests.support.images import encoded
from tests.support.pages import (
    LINES,
    PRICES,
    characters_right,
    page,
    pages,
    price_list,
    scattered_text,
)

MODELS = Path(rapidocr_onnxruntime.__file__).with_name("models")
DETECTOR, DIRECTION, RECOGNISER = (
    next(MODELS.glob(f"*_{role}_*")) for role in ("det", "cls", "rec")
)
FLAGS = ["--preset=ppocr", "--model", DETECTOR]
STAGES = ["--then", DIRECTION, "--then", RECOGNISER]
# Small pages are not enlarged, which makes the detector several times as fast.
QUICK = ["--set=resize.height=256", "--set=resize.width=256"]
PAGES = pages()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    generate(folder, "default", *FLAGS, *STAGES, "--engine=python")
    generate(folder, "quick", *FLAGS, *STAGES, *QUICK, "--engine=python")
    return folder


@pytest.fixture(scope="module")
def default(models):
    return Client.local(models, "default", concurrency=1)


@pytest.fixture(scope="module")
def quick(models):
    return Client.local(models, "quick", concurrency=1)


@pytest.fixture(scope="module")
def rapidocr():
    return rapidocr_onnxruntime.RapidOCR()


def without_spaces(texts):
    return [text.replace(" ", "") for text in texts]


@pytest.mark.parametrize("kind", ["upright", "tilted by -15", "turned by 90", "strip"])
def test_as_many_characters_are_right_as_with_rapidocr(default, rapidocr, kind):
    picture, lines = PAGES[kind]
    (text,) = default.read(picture)
    baseline, _ = rapidocr(np.array(picture)[..., ::-1].copy())
    baseline_texts = [line[1] for line in baseline]
    assert characters_right(lines, text.texts) >= characters_right(lines, baseline_texts)
    assert len(text) == len(lines)
    if kind == "upright":
        assert text.corners == pytest.approx(np.array([line[0] for line in baseline]), abs=2)


def test_a_blank_page_has_no_lines(quick):
    (text,) = quick.read(page([], (300, 300)))
    assert (text.texts, text.truncated) == ([], False)


@pytest.mark.parametrize(
    ("degrees", "sizes"), [(2, (24, 24)), (0, (18, 40)), (180, (24, 24)), (268, (24, 24))]
)
def test_each_name_is_followed_by_its_price(quick, degrees, sizes):
    assert quick.read(price_list(degrees, sizes))[0].texts == PRICES


def test_text_on_a_transparent_background_is_read(quick):
    picture = scattered_text((500, 160), {(20, 70): "Gate closes at nine"}, 36, "RGBA", 0)
    assert without_spaces(quick.read(encoded(np.array(picture)))[0].texts) == ["Gateclosesatnine"]


def test_a_strip_is_read_to_its_end(quick):
    # The direction model takes the last piece of this line to be upside down.
    words = [f"item{number}" for number in range(100, 166)]
    (text,) = quick.read(scattered_text((5000, 40), {(5, 20): " ".join(words)}, 18))
    assert "".join(without_spaces(text.texts)) == "".join(words)


def test_a_very_long_screenshot_is_not_shrunk_until_its_text_is_lost(quick):
    # The second line lies on the first seam.
    lines = {(20, top): f"message {top}" for top in (100, 2000, 5000, 7950)}
    (text,) = quick.read(scattered_text((260, 8000), lines, 16))
    assert without_spaces(text.texts) == without_spaces(lines.values())


@pytest.mark.slow
def test_a_server_reads_with_dali_and_no_direction_model(here):
    generate("models", "dali", *FLAGS, "--then", RECOGNISER, *QUICK, "--set=limits.megapixels=0.1")
    page(LINES[:3], (480, 200), 20).save("a.png")
    (here / "a.txt").write_text("\n".join(LINES[:3]))
    with LocalServer(here / "models") as server:
        remote = ["--url", server.url, "--name=dali"]
        assert cli_json("eval", "--images=.", *remote)["cer"] == 0
        result = cli_json("infer", "a.png", *remote, "--draw=out")
        assert result["texts"][1] == LINES[1] and np.shape(result["corners"]) == (3, 4, 2)
        assert cli_json("verify", "models", *remote, "--images=a.png")["ok"]


def test_the_recogniser_alone_reads_a_long_line(here):
    cli("generate", "--preset=paddleocr", "--model", RECOGNISER, "--decoder=ctc")
    line = page(LINES[1:2]).crop((40, 45, 670, 90))
    assert Client.local("model_repository").read(line)[0].texts[0].strip() == LINES[1]


def test_the_labels_flag_gives_the_recogniser_its_dictionary(quick, here):
    dictionary = quick.spec["then"][-1]["model"]["labels"]
    (here / "keys.txt").write_text("\n".join(character.upper()[0] for character in dictionary))
    cli("generate", *FLAGS, *QUICK, "--then", RECOGNISER, "--labels=keys.txt", "--engine=python")
    (text,) = Client.local("model_repository").read(page(LINES[1:2], (700, 260)))
    assert without_spaces(text.texts) == without_spaces([LINES[1].upper()])
