import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from preproc_gen.cli import main
from tests.support import ROOT
from tests.support.commands import cli
from tests.support.images import photo
from tests.support.servers import serving

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
README = PAGES[0].read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text, program):
    lines = "".join(blocks(text, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith(program)]


@pytest.mark.slow
def test_the_demo_sets_itself_up_and_checks_your_photos(checkout):
    ((program, _),) = [each for each in commands(README, "scripts/demo") if len(each) == 2]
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
def test_the_readmes_session(data, here, capsys):
    shutil.copy(data / "yolox_nano" / "yolox_nano.onnx", here)
    shutil.copy(data / "coco" / "images" / "000000000285.jpg", "photo.jpg")
    generate, serve, *others = (each[1:] for each in commands(README, "preproc-gen"))
    cli(*generate)
    assert serve == ["serve"]
    with serving("model_repository") as server:
        for arguments in others:
            cli(*arguments, "--url", server.url)
        exec(blocks(README, "python")[0].replace("localhost:8001", server.url), {})
        (script,) = [block for block in blocks(README, "sh") if "curl" in block]
        address = re.search(r"HTTP ([\d.:]+)", server.banner)[1]
        reply = subprocess.check_output(["sh", "-c", script.replace("localhost:8000", address)])
    outputs = {each["name"]: each["data"] for each in json.loads(reply)["outputs"]}
    assert outputs["labels"] == ["bear"] and len(outputs["boxes"]) == 4
    assert (here / "out" / "photo.jpg").exists()
    assert "bear" in capsys.readouterr().out


@pytest.mark.slow
def test_the_sdk_pages_tiling_finds_what_one_pass_misses(data, here):
    cli(
        "generate",
        "--model",
        data / "yolox_nano" / "yolox_nano.onnx",
        "--preset=yolox",
        "--labels=coco",
    )
    large = Image.new("RGB", (3000, 2000), "grey")
    skier = Image.open(data / "coco" / "images" / "000000000785.jpg")
    large.paste(skier.resize((160, 106)), (2200, 1200))
    large.save("large.jpg")
    page, names = (ROOT / "docs/guides/sdk.md").read_text(), {}
    (tiling,) = [block for block in blocks(page, "python") if "InferenceSlicer" in block]
    with serving("model_repository") as server:
        exec(tiling.replace("localhost:8001", server.url), names)
        assert "person" not in names["Client"](server.url).detect("large.jpg")[0].labels
    (box,) = names["found"][names["found"]["class_name"] == "person"].xyxy
    assert box == pytest.approx([2270, 1211, 2325, 1298], abs=12)
    assert (here / "tiled.jpg").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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


def test_every_flag_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    options = [each for command in main.commands.values() for each in command.params]
    flags = {each.opts[-1] for each in options if each.opts[-1].startswith("--")}
    assert sorted(flag for flag in flags if not re.search(rf"{flag}(?![\w-])", text)) == []
