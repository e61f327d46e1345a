"""`--from` recovers a transform, and `verify --against` compares a pipeline with it."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from preproc_gen.checks.training.recovery import Inexpressible, recover
from preproc_gen.checks.training.transform import Transform
from preproc_gen.resolve.flags import preprocessing_of
from tests.support.commands import FEWER_CASES, cli, cli_json, refusal
from tests.support.images import noise, photo
from tests.support.transforms import check_recovered

FILE = Path(__file__).with_name("by_hand.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "takes", "planted"),
    [
        ("letterbox", "bgr", "--set=resize.rounding=floor"),
        # Under one grey level, which is within the filter's own tolerance.
        ("lanczos", None, "--mean=0.503"),
        ("expand2square", None, "--fill=114"),
    ],
)
def test_a_transform_is_recovered_and_a_planted_error_is_found_and_fixed(
    name, takes, planted, here
):
    check_recovered(f"{FILE}:{name}", takes, planted)


@pytest.mark.slow
def test_a_wrong_preset_passes_the_reference_and_fails_the_training_code(here, monkeypatch):
    monkeypatch.syspath_prepend(FILE.parent)
    (here / "a.jpg").write_bytes(photo())
    cli("generate", "--preset=yolox", "--size=160", "--engine=python", FEWER_CASES)
    cli("verify")
    against = ["--against=by_hand:letterbox", "--takes=bgr", "--images=a.jpg"]
    output = cli("verify", *against, status=1).stdout
    assert "tensor.color: the pipeline uses bgr, but your transform uses rgb" in output
    ending = output.splitlines()[-1]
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
        ("square_and_sharpen", ["pad.to_square=true", "--fill 9,200,31"]),
        ("pads_and_blurs", ["--fill 9,200,31"]),
        ("raises", ["KeyError (by_hand.py, line", "no such weights"]),
        ("exits", ["SystemExit"]),
        ("gives_text", ["a str, not an image"]),
        ("gives_a_vector", ["shape [512]"]),
        ("leterbox", ["'letterbox'"]),
        ("np", ["is a module"]),
    ],
)
def test_a_transform_that_no_spec_matches_is_refused_and_nothing_is_written(name, words, here):
    message = refusal("generate", "--from", f"{FILE}:{name}")
    assert all(word in message for word in words), message
    assert not list(here.iterdir())


def test_a_spec_file_cannot_run_code(here):
    (here / "mine.py").write_text("open('ran', 'w')\nrun = print")
    (here / "spec.yaml").write_text("from: mine.py:run")
    assert "from" in refusal("generate", "spec.yaml")
    assert not (here / "ran").exists()


def test_a_filter_that_dali_cannot_match_is_reported_by_generate(here):
    assert "--engine python" in refusal("generate", "--filter=opencv_area", "--engine=dali")
    assert "Python engine" in cli("generate", "--filter=opencv_area").stdout


@pytest.mark.parametrize(
    ("name", "takes", "settings"),
    [
        ("in_the_corner", "bgr", {"resize.filter": "opencv_area", "pad.sides": "one-sided"}),
        ("nearest_crop", "rgb", {"resize.filter": "opencv_nearest", "crop.rounding": "floor"}),
    ],
)
def test_a_filter_that_only_the_python_engine_has_is_recovered_exactly(name, takes, settings):
    recovered = recover(Transform.load(f"{FILE}:{name}", takes))
    assert recovered.worst_error < 0.001
    assert settings.items() <= preprocessing_of(recovered.spec).items()


@pytest.mark.parametrize(
    ("name", "takes", "pad"),
    [
        ("square_pad_and_crop", None, {"odd_pixel": "drop", "fill": (0, 0, 0)}),
        ("square_in_the_corner", "bgr", {"sides": "one-sided", "fill": (90, 30, 250)}),
        ("square_by_replicating", "rgb", {"odd_pixel": "start", "border": "replicate"}),
    ],
)
def test_padding_to_a_square_before_the_resize_is_recovered_exactly(name, takes, pad):
    recovered = recover(Transform.load(f"{FILE}:{name}", takes))
    assert recovered.spec.pad.to_square and recovered.worst_error < 0.001
    assert recovered.spec.pad.model_dump(include=set(pad)) == pad


def test_grey_in_three_channels_is_recovered():
    assert recover(Transform.load(f"{FILE}:grey_in_three")).spec.decode.gray == "pillow"


def test_no_fill_is_suggested_for_padding_that_follows_the_image():
    with pytest.raises(Inexpressible) as error:
        recover(Transform.load(f"{FILE}:square_of_the_mean_colour"))
    assert "--fill" not in str(error.value)


@pytest.mark.slow
def test_a_background_for_transparent_images_is_recovered(here):
    target = f"{FILE}:flattens_on_white"
    Image.fromarray(np.dstack([noise(30, 40), noise(30, 40, 1)[..., 0]])).save("clear.png")
    against = ["verify", "--against", target, "--images=clear.png"]
    cli("generate", "--from", target, "--engine=python", FEWER_CASES, "--set=decode.alpha=drop")
    report = cli_json(*against, status=1)
    assert [case["name"] for case in report["cases"] if not case["ok"]] == ["clear.png"]
    assert report["cure"] == "--set decode.alpha=255"
    cli("generate", "--from", target, "--engine=python", FEWER_CASES)
    cli(*against)


def test_other_handling_of_transparency_gives_a_spec_that_refuses_it():
    recovered = recover(Transform.load(f"{FILE}:multiplies_by_alpha_twice"))
    assert recovered.refuses_transparency and recovered.spec.decode.alpha == "refuse"
