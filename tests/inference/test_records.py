"""These tests cover what a record says about truncated results and later stages."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from preproc_gen.client import Client, Text
from preproc_gen.client.client import pipeline_of
from preproc_gen.inference.formats import format_named
from preproc_gen.inference.options import InferOptions
from preproc_gen.inference.photos import infer_photos
from tests.support.commands import cli, cli_json
from tests.support.photos import csv_rows, save_photo


def test_a_truncated_result_says_so_in_every_form(infer, here):
    save_photo("three.png", "white")
    save_photo("two.png", "yellow")
    command = [*infer("limited"), "three.png", "two.png"]
    text = cli(*command)
    assert ["truncated" in line for line in text.stdout.splitlines()] == [True, False]
    assert "results of three.png. The limit is model.max_detections=2" in text.stderr
    lines = cli(*command, "--json").stdout.splitlines()
    assert [json.loads(line)["truncated"] for line in lines] == [True, False]
    for _ in range(2):
        assert "max_detections=2" in cli(*command, "--output=r.csv", "--resume").stderr
    assert [row["truncated"] for row in csv_rows("r.csv")] == ["true"] * 2 + ["false"] * 2


def test_weak_detections_that_only_the_coco_file_lacks_do_not_mark_the_line(infer, here):
    save_photo("1.png", (255, 20, 20))
    result = cli(*infer("limited"), "1.png", "--coco=c.json", "--json")
    assert json.loads(result.stdout)["truncated"] is False
    assert "c.json lacks the weakest detections of 1.png" in result.stderr


def test_truncated_text_says_so():
    text = Text(["a"], np.ones(1), np.zeros((1, 4, 2)), truncated=True)
    shown = InferOptions(as_json=True).record_attributes(format_named("text"), text)
    assert shown["truncated"] and shown["fields"]["truncated"]


def test_eval_reports_truncated_results(infer, here):
    save_photo("images/a.png", "white")
    Path("images/a.txt").write_text("0 0.25 0.5 0.5 1")
    result = cli("eval", infer("limited")[1], "--images=images", "--annotations=images", "--json")
    assert json.loads(result.stdout)["truncated"] == 1
    assert "images/a.png, which lowers the score. The limit is model.max_det" in result.stderr


def test_a_result_keeps_its_stage_when_a_deploy_renames_that_stage(infer, here):
    save_photo("a.png")
    expected = cli_json(*infer("stages"), "a.png")["stages"]
    with Client.local(infer("stages")[1].partition("=")[2], concurrency=1) as client:
        served = pipeline_of(client)
        old_contract = served.contract
        renamed = replace(old_contract, stages=[replace(old_contract.stages[0], name="shade")])
        (detections,) = client.detect("a.png")
        # The client has already followed the deploy when the old version's result is printed.
        served.contract = renamed
        client._run = lambda *_: iter([detections])
        (record,) = infer_photos(client, [Path("a.png")], InferOptions(as_json=True))
    assert record.fields["stages"] == expected and expected["colour"][0]["labels"][0] == "red"
