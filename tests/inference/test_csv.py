"""These tests cover `infer --output FILE.csv`."""

import codecs
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from preproc_gen.inference.formats import format_named
from preproc_gen.inference.records import Record
from preproc_gen.inference.results_file import spreadsheet
from preproc_gen.inference.results_file.csv_table import CsvTable
from preproc_gen.inference.results_file.file import ResultsFile
from tests.support import videos
from tests.support.commands import cli, refusal
from tests.support.photos import csv_rows, save_photo

BOX = {"label": "red", "class": "0", "score": "0.9", "x1": "0.0", "x2": "32.0", "y2": "64.0"}
# For each pipeline: the number of rows for a red photo, and cells of the first row.
FIRST_ROWS = {
    "boxes": (1, BOX | {"width": "64", "truncated": "false"}),
    "stages": (1, BOX | {"colour.label": "red"}),
    "classes": (3, {"rank": "1", "label": "'=1+1", "class": "0"}),
    "vectors": (1, {"vector_0": "1.0", "vector_2": "0.0"}),
    "segments": (1, {"label": "red", "pixels": "4096"}),
    "depth": (1, {"height": "64", "max": "1.0"}),
    "points": (3, {"keypoint": "0", "score": "1.0"}),
    "text": (1, {"text": "'007", "x3": "64.0"}),
    "outputs": (2, {"output": "out", "shape": "[3]", "values": "[1.0, 0.0, 0.0]"}),
    "pixels": (1, {"shape": "[3, 32, 32]", "source_width": "64"}),
}


@pytest.mark.parametrize("name", FIRST_ROWS)
def test_every_kind_of_result_is_a_table_that_can_be_resumed(name, infer, here):
    Path("photos").mkdir()
    Path("photos/0 bad.png").write_text("not a picture")
    save_photo("photos/a.png")
    command = [*infer(name), "photos", "--output=r.csv"]
    cli(*command, status=2)
    failure, *rows = csv_rows("r.csv")
    count, cells = FIRST_ROWS[name]
    assert (failure["image"], failure["count"]) == ("photos/0 bad.png", "")
    assert "not an image" in failure["error"] and None not in {*failure, *failure.values()}
    assert len(rows) == count and rows[0].items() >= (cells | {"count": str(count)}).items()

    before = Path("r.csv").read_bytes()
    save_photo("photos/b.png")
    assert "has 3 results" in cli(*command, "--resume", status=2).stderr
    assert Path("r.csv").read_bytes().startswith(before)
    assert csv_rows("r.csv")[1 + count :] == [row | {"image": "photos/b.png"} for row in rows]


def test_a_photo_with_no_objects_has_one_row(infer, here):
    save_photo("black.png", "black")
    save_photo("white.png", "white")
    cli(*infer("stages"), "black.png", "white.png", "--output=r.CSV")
    black, *white = csv_rows("r.CSV")
    assert (black["count"], black["label"], black["colour.label"]) == ("0", "", "")
    assert [row["count"] for row in white] == ["3"] * 3
    assert len(json.loads(white[0]["colour.result"])["scores"]) == 3


def test_names_and_labels_stay_text_in_a_spreadsheet(infer, here):
    name = '=cmd(), "é"\n.png'
    save_photo(name)
    cli(*infer("classes"), name, "--output=r.csv")
    assert Path("r.csv").read_bytes().startswith(codecs.BOM_UTF8 + b"image,")
    rows = csv_rows("r.csv")
    assert {row["label"] for row in rows} == {"'=1+1", "'007", 'naïve, "猫"'}
    assert rows[0]["image"] == f"'{name}"
    cli(*infer("classes"), name, "--output=r.csv", "--resume")
    assert csv_rows("r.csv") == rows


@pytest.mark.parametrize(
    "text",
    [
        *("=A1", "+1", "-x", "@SUM(1)", "\t=1", " =1", "\uff1d1", "#N/A", "'quoted", "TRUE"),
        *("007", "12.50", "1,5", "1E5", "50%", "$5", "(3)", "1-2", "3/4", "Mar-1", "9:30 pm"),
    ],
)
def test_text_that_a_spreadsheet_would_change_gets_an_apostrophe(text):
    assert spreadsheet.escape(text) == f"'{text}"


@pytest.mark.parametrize("text", ["", "cat", "May", "001.jpg", "30 km/h", "猫", "photos/1.png"])
def test_other_text_is_unchanged(text):
    assert spreadsheet.escape(text) == text


@given(st.lists(st.text("a7='\",\r\né", max_size=6), max_size=3), st.floats(0, 1))
def test_a_table_cut_anywhere_keeps_exactly_its_whole_records(tmp_path_factory, texts, fraction):
    path = tmp_path_factory.getbasetemp() / "cut.csv"
    path.unlink(missing_ok=True)

    def opened():
        return ResultsFile(path, CsvTable(format_named("text"), True, False), "name@1.2", True)

    fields = {"texts": texts, "scores": [1.0] * len(texts), "corners": [[[0, 0]] * 4] * len(texts)}
    names, ends = [f"{text}.png" for text in (*texts, "last")], []
    with opened() as results:
        results.start_writing(())
        for name in names:
            results.add(Record(name, fields=fields), "sha256:1")
            ends.append(path.stat().st_size)
    length = round(fraction * ends[-1])
    path.write_bytes(path.read_bytes()[:length])
    with opened() as results:
        whole = [name for name, end in zip(names, ends, strict=True) if end <= length]
        assert [entry.source for entry in results.entries] == whole


def test_a_video_has_a_row_for_each_frame_beside_the_photos(infer, here):
    save_photo("a.png")
    cli(*infer("vectors"), "a.png", "--output=r.csv")
    cli(*infer("vectors"), "a.png", videos.write("a.mp4", range(2)), "--output=r.csv", "--resume")
    origins = [
        [row[key] for key in ("image", "video", "frame", "timestamp")] for row in csv_rows("r.csv")
    ]
    assert origins == [["a.png", "", "", ""], ["", "a.mp4", "0", "0.0"], ["", "a.mp4", "1", "0.04"]]


@pytest.mark.parametrize("name", ["r.parquet", "r.json", "r.xlsx", "r"])
def test_an_unsupported_extension_is_refused(name, infer, here):
    save_photo("a.png")
    assert "neither .jsonl nor .csv" in refusal(*infer("vectors"), "a.png", "--output", name)
    assert not Path(name).exists()


def test_a_damaged_or_foreign_table_is_refused_and_kept(infer, here):
    for name in "abc":
        save_photo(f"photos/{name}.png")
    command = [*infer("classes"), "photos", "--output=r.csv", "--resume"]
    cli(*command)
    header, *rows = Path("r.csv").read_bytes().splitlines(keepends=True)
    stray_quote, missing_row = [header, b'"', *rows], [header, *rows[1:]]
    only_carriage_returns = [line.replace(b"\n", b"") for line in (header, *rows)]
    for lines in (
        stray_quote,
        missing_row,
        only_carriage_returns,
        [b"name,price\r\n", b"tea,3\r\n"],
        [b"my notes"],
    ):
        Path("r.csv").write_bytes(b"".join(lines))
        assert "is not a result" in refusal(*command)
        assert Path("r.csv").read_bytes() == b"".join(lines)


def test_a_table_that_an_editor_saved_keeps_its_results(infer, here):
    for name in "ab":
        save_photo(f"{name}.png")
    cli(*infer("vectors"), "a.png", "--output=r.csv")
    header, row = Path("r.csv").read_text("utf-8-sig").splitlines()
    Path("r.csv").write_text(f"{header}\n\n,,,\n{row}")
    assert "has 2 results" in cli(*infer("vectors"), "b.png", "--output=r.csv", "--resume").stderr
    assert [row["image"] for row in csv_rows("r.csv") if row["image"]] == ["a.png", "b.png"]
