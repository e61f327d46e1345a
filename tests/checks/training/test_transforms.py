from pathlib import Path

import pytest
from PIL import Image

from tests.support import ROOT
from tests.support.commands import FEWER_CASES, cli, cli_json, refusal
from tests.support.images import photo
from tests.support.transforms import check_recovered

FILE = Path(__file__).with_name("by_hand.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "takes", "planted"),
    [
        ("letterbox", "bgr", "--set=resize.rounding=floor"),
        ("in_the_corner", "bgr", "--filter=opencv_linear"),
        ("nearest_crop", "rgb", "--set=crop.rounding=half_up"),
        # Under one grey level, which is within the filter's own tolerance.
        ("lanczos", None, "--mean=0.503"),
        ("grey_in_three", None, "--set=decode.gray=null"),
    ],
)
def test_it_is_recovered_and_a_planted_error_is_found_and_cured(name, takes, planted, here):
    check_recovered(f"{FILE}:{name}", takes, planted)


@pytest.mark.slow
def test_a_wrong_preset_passes_the_reference_and_fails_the_training_code(here, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    (here / "a.jpg").write_bytes(photo())
    cli("generate", "--preset=yolox", "--size=160", FEWER_CASES)
    cli("verify")
    against = ["--against=tests.training.by_hand:letterbox", "--takes=bgr", "--images=a.jpg"]
    ending = cli("verify", *against, status=1).stdout.splitlines()[-1]
    assert all(flag in ending for flag in ("--pad two-sided", "--color rgb", "divide_by=255"))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("letterbox", ["--takes bgr", "--takes rgb"]),
        ("flips", ["is random", "The nearest spec is"]),
        ("brightens", ["no spec expresses", "The nearest spec is"]),
        ("sharpens_large_photos", ["At 1600x1200", "--filter pillow"]),
        ("trims_black", ["a picture with a black border"]),
        ("inverts_bright_scans", ["a very bright scene"]),
        ("pads_first", ["resize.height=64", "resize.width=64", "--fill 0"]),
        ("raises", ["KeyError (by_hand.py, line", "no such weights"]),
        ("exits", ["SystemExit"]),
        ("gives_text", ["a str, not an image"]),
        ("gives_a_vector", ["shape [512]"]),
        ("leterbox", ["'letterbox'"]),
        ("np", ["is a module"]),
    ],
)
def test_what_cannot_be_proved_is_refused_and_nothing_is_written(name, words, here):
    message = refusal("generate", "--from", f"{FILE}:{name}")
    assert all(each in message for each in words), message
    assert not list(here.iterdir())


def test_a_spec_file_cannot_run_code(here):
    (here / "mine.py").write_text("open('ran', 'w')\nrun = print")
    (here / "spec.yaml").write_text("from: mine.py:run")
    assert "from" in refusal("generate", "spec.yaml")
    assert not (here / "ran").exists()


def test_a_filter_that_dali_cannot_match_is_said_at_generate_time(here):
    assert "--engine python" in refusal("generate", "--filter=opencv_area", "--engine=dali")
    assert "Python engine" in cli("generate", "--filter=opencv_area").stdout


@pytest.mark.slow
def test_a_transform_that_minds_transparency_is_warned_of_and_fails_on_such_a_photo(here):
    target = f"{FILE}:flattens_on_white"
    assert "drops transparency" in cli("generate", "--from", target, FEWER_CASES).stderr
    Image.new("RGBA", (40, 30), (9, 9, 9, 0)).save("clear.png")
    report = cli_json("verify", "--against", target, "--images=clear.png", status=1)
    assert [case["name"] for case in report["cases"] if not case["ok"]] == ["clear.png"]
    assert "drops transparency" in str(report["notes"])
