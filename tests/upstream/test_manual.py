"""These tests run the README, the tutorial and the examples as a reader does."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import rapidocr_onnxruntime
from PIL import Image

from tests.support import ROOT
from tests.support.commands import cli
from tests.support.manual import blocks, commands
from tests.support.pages import LINES, page
from tests.support.servers import serving

# This flag leaves out the synthetic images that take DETR longest.
FEWER = "--set=limits.megapixels=0.3"


@pytest.fixture(autouse=True)
def skier(data, here, hub_file):
    hub_file("facebook/detr-resnet-50", "config.json")
    return shutil.copy(data / "coco/images/000000000785.jpg", here / "photo.jpg")


@pytest.mark.slow
def test_the_readmes_commands_and_code_print_what_it_shows(capsys):
    readme = (ROOT / "README.md").read_text()
    generate, verify = (command[1:] for command in commands(readme, "preproc-gen"))
    cli(*generate, FEWER)
    shown = next(line for line in blocks(readme, "text")[0].splitlines() if "photo.jpg" in line)
    assert shown.split() in [line.split() for line in cli(*verify).stdout.splitlines()]
    with serving("model_repository") as server:
        exec(blocks(readme, "python")[0].replace("localhost:8001", server.url), {})
    assert "['person', 'skis']" in capsys.readouterr().out


@pytest.mark.exhaustive
def test_the_tutorials_commands_print_what_it_shows(here):
    text = (ROOT / "docs/tutorial.md").read_text()
    (here / "train.py").write_text(blocks(text, "python")[0])
    steps = [command[1:] for command in commands(text, "preproc-gen")]
    serve = next(step for step in steps if step[0] == "serve")
    before, after = steps[: steps.index(serve)], steps[steps.index(serve) + 1 :]

    def run(arguments, extra_flags):
        status = 1 if "--against" in arguments and not extra_flags else 0
        return cli(
            *arguments, *([FEWER] if arguments[0] == "generate" else extra_flags), status=status
        ).stdout

    output = "".join(run(step, []) for step in before)
    with serving("model_repository", *serve[1:]) as server:
        output += "".join(run(step, ["--url", server.url]) for step in after)
    for words in (
        "person x1; skis x1",
        "resize.height: the pipeline uses 800, but your transform uses 480",
        "Version 2 of 'detr' is live",
    ):
        assert words in text and words in output


def example(name, capsys, monkeypatch, *arguments):
    """Run an example's run.py with these arguments, and return what it printed."""
    monkeypatch.setattr(sys, "argv", ["run.py", *map(str, arguments)])
    runpy.run_path(ROOT / "examples" / name / "run.py")
    return capsys.readouterr().out


def test_the_classifying_examples_recognise_a_bear(data, capsys, monkeypatch):
    bear = data / "coco/images/000000000285.jpg"
    assert example("hub_classifier", capsys, monkeypatch, bear).startswith("brown bear")
    assert re.match(
        r"bear at .*: brown bear", example("detect_then_classify", capsys, monkeypatch, bear)
    )


def test_the_text_example_reads_a_page(capsys, monkeypatch):
    models = Path(rapidocr_onnxruntime.__file__).with_name("models")
    page(LINES).save("page.png")
    files = [next(models.glob(f"*_{role}_*")) for role in ("det", "cls", "rec")]
    assert LINES[1] in example("text", capsys, monkeypatch, "page.png", *files)


@pytest.mark.exhaustive
def test_the_tiles_example_finds_a_small_person_in_a_large_photo(skier, capsys, monkeypatch):
    large = Image.new("RGB", (1150, 640), "grey")
    large.paste(Image.open(skier).resize((320, 212)), (760, 300))
    large.save("large.jpg")
    assert "'person': 1" in example("tiles", capsys, monkeypatch, "large.jpg").splitlines()[1]
