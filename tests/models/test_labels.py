"""These tests read class names from the kinds of file that users keep them in."""

import pytest

from preproc_gen.models.labels import read_labels
from preproc_gen.protocol.errors import InputError


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '["tench", "white shark"]'),
        ("a.json", '{"1": ["n01484850", "white_shark"], "0": ["n01440764", "tench"]}'),
        ("a.json", '[["n01440764", "tench"], ["n01484850", "white_shark"]]'),
        ("a.json", '[[1, "white shark"], [0, "tench"]]'),
        ("a.txt", "n01440764 tench, Tinca tinca\r\nn01484850\twhite shark, man-eater\r\n"),
        ("a.yaml", "names: {0: tench, 1: white shark}"),
    ],
)
def test_each_format_gives_only_the_names(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_labels(name, tmp_path) == ["tench", "white shark"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"0": "a", "0": "b"}', "appears twice"),
        ('{"1": "a", "01": "b"}', "appears twice"),
        ('[[0, "a"], [0, "b"]]', "appears twice"),
        ('{"0": "a", "4000000000": "b"}', "too large"),
        ('[{"id": 0}]', "neither a name"),
        ("[]", "no class names"),
    ],
)
def test_a_faulty_file_is_refused(text, words, tmp_path):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=words):
        read_labels("a.json", tmp_path)


def test_the_imagenet_names_are_built_in(tmp_path):
    names = read_labels("imagenet", tmp_path)
    assert (len(names), names[2], names[999]) == (1000, "great white shark", "toilet tissue")


@pytest.mark.parametrize(
    ("text", "words"), [("", "is empty"), ("My classes\nn01440764 tench", "'My classes'")]
)
def test_a_faulty_text_file_is_refused(text, words, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=words):
        read_labels("a.txt", tmp_path)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("A \nB\nC\t\nspace\n\n", ["A", "B", "C", "space"]),
        (" 0\n1\n2\n \n\n", ["0", "1", "2", " "]),
        ("a  \n   \nb  \n   \n", ["a", " ", "b"]),
        ("a photo of a cat, asleep\na drawing\n", ["a photo of a cat, asleep", "a drawing"]),
    ],
)
def test_spaces_around_a_name_are_removed_and_a_space_alone_is_a_character(text, names, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    assert read_labels("a.txt", tmp_path) == names
