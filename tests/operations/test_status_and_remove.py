"""These tests run `status`, `remove` and `regenerate` on a repository, with no server."""

from tests.support import networks
from tests.support.commands import cli, cli_json, generate, refusal, snapshot


def test_status_lists_versions_and_edited_files(here):
    generate("models", "a", "--size=32", "--engine=python")
    generate("models", "a", "--size=64", "--new-version")
    generate(
        "models", "b", "--preset=ultralytics", "--model", networks.colour_detector(here / "m.onnx")
    )
    with (here / "models/b_postprocess/config.pbtxt").open("a") as config:
        config.write("# mine")
    rows = cli_json("status", "models")["pipelines"]
    assert [(row["name"], row["version"], row["live"], row["engine"]) for row in rows] == [
        ("a", 1, True, "python"),
        ("a", 2, False, "dali"),
        ("b", 1, True, "dali"),
    ]
    assert [row["edited"] for row in rows] == [[], [], ["b_postprocess/config.pbtxt"]]
    assert "b_postprocess/config.pbtxt" in cli("status", "models").stdout
    assert "no pipeline 'c'" in refusal("status", "models", "--name=c")
    assert "generate" in refusal("status", "elsewhere")


def test_remove_deletes_one_pipeline_and_only_its_files(here):
    generate("models", "keep")
    (here / "models/mine/1").mkdir(parents=True)
    (here / "models/mine/1/model.py").write_text("mine")
    before = snapshot("models")
    model = networks.colour_detector(here / "m.onnx")
    generate(
        "models",
        "keep_not",
        "--preset=ultralytics",
        "--model",
        model,
        "--engine=python",
        "--base64",
    )
    generate("models", "keep_not", "--preset=ultralytics", "--model", model, "--new-version")
    cli("remove", "models", "--name=keep_not")
    assert snapshot("models") == before
    assert not [path for path in (here / "models").iterdir() if "keep_not" in path.name]


def test_remove_spares_the_live_version_and_what_the_user_wrote(here):
    generate("models", "a")
    generate("models", "a", "--new-version")
    assert "is live" in refusal("remove", "models", "--name=a", "--version=1")
    cli("remove", "models", "--name=a", "--version=2")
    assert "'a_v3'" in generate("models", "a", "--new-version").stdout

    (here / "models/a_preprocess/config.pbtxt").write_text("edited")
    (here / "models/a_preprocess/notes.txt").write_text("mine")
    before = snapshot("models")
    assert "a_preprocess/config.pbtxt" in refusal("remove", "models", "--name=a")
    assert snapshot("models") == before
    assert "a_preprocess/ still holds" in cli("remove", "models", "--name=a", "--force").stderr
    assert snapshot("models") == {"a_preprocess/notes.txt": b"mine"}


def test_regenerate_keeps_every_version_and_the_live_one(here):
    model = [
        "--preset=ultralytics",
        "--model",
        networks.colour_detector(here / "m.onnx"),
        "--base64",
    ]
    generate("models", "a", *model)
    generate("models", "a", *model, "--new-version", "--engine=python")
    before = cli_json("status", "models")
    cli("regenerate", "models")
    once = snapshot("models")
    cli("regenerate", "models")
    assert cli_json("status", "models") == before and snapshot("models") == once
