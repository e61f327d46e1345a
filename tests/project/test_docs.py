"""These tests check that the docs, the demo and the examples match the code."""

import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest

from preproc_gen.cli import main
from tests.support import ROOT, networks
from tests.support.commands import cli
from tests.support.images import encoded, photo
from tests.support.manual import blocks, commands

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("examples/**/*.md")),
]
README = PAGES[0].read_text()


@pytest.mark.slow
def test_the_demo_sets_itself_up_and_checks_your_photos(checkout):
    ((program, _),) = [words for words in commands(README, "scripts/demo") if len(words) == 2]
    (checkout / "my photos").mkdir()
    (checkout / "my photos" / "cat.jpg").write_bytes(photo())
    environment = os.environ | {"PYTHON": os.path.realpath(sys.executable)}
    output = subprocess.check_output(
        [program, "my photos"], cwd=checkout, env=environment, text=True
    )
    assert all(words in output for words in ("Triton 2.51", "my photos/cat.jpg", "PASS"))


def test_ci_runs_the_readmes_test_command():
    assert ["scripts/test"] in commands(README, "scripts/test")
    assert "scripts/test" in (ROOT / ".ci" / "run").read_text().splitlines()


@pytest.mark.slow
def test_the_letterbox_example_prints_the_shape_and_the_placement(here):
    (here / "a.jpg").write_bytes(photo(427, 640))
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/letterbox/run.py", "a.jpg"], text=True
    )
    assert "(1, 3, 640, 640)" in output and "640x427 there, at left 0 and top 106" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_commands_and_specs_are_real(page, here):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for _, name, *arguments in commands(text, "preproc-gen"):
        main.commands[name].make_context(name, arguments)
    for spec in blocks(text, "yaml"):
        if "model:" not in spec:
            (here / "spec.yaml").write_text(spec)
            cli("generate", "spec.yaml")


def test_the_pandas_example_runs(here):
    (program,) = [
        block
        for block in blocks((ROOT / "docs/guides/sdk.md").read_text(), "python")
        if "import pandas" in block
    ]
    model = networks.colour_detector("m.onnx")
    cli("generate", "--model", model, "--engine=python", "--set=model.labels=[red, green, blue]")
    (here / "photos").mkdir()
    for name, colour in {"a": (255, 0, 0), "empty": (0, 0, 0), "z": (255, 0, 255)}.items():
        (here / f"photos/{name}.jpg").write_bytes(
            encoded(np.full((32, 32, 3), colour, "u1"), "JPEG")
        )
    variables = {}
    exec(program, variables)
    rows = variables["objects"][["image", "label"]].to_numpy().tolist()
    assert sorted(rows) == [["a.jpg", "red"], ["z.jpg", "blue"], ["z.jpg", "red"]]


def test_the_architecture_page_names_every_package_and_only_real_files():
    page = (ROOT / "docs/architecture.md").read_text()
    packages = [path.parent.name for path in ROOT.glob("preproc_gen/*/__init__.py")]
    assert [name for name in packages if f"`{name}`" not in page] == []
    paths = re.findall(r"`(\w+/[\w/.]+)`", page)
    missing_paths = [
        path
        for path in paths
        if not any(ROOT.glob(f"preproc_gen/{path}")) and not (ROOT / path).exists()
    ]
    assert missing_paths == []


def test_the_generated_references_are_up_to_date():
    for path, text in runpy.run_path(ROOT / "docs/reference/pages.py")["PAGES"].items():
        assert path.read_text() == text, "run scripts/reference"


def test_every_page_that_a_message_names_exists():
    sources = "".join(path.read_text() for path in ROOT.glob("preproc_gen/**/*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", sources))
    assert named and all((ROOT / page).is_file() for page in named)
