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
def test_each_form_gives_the_names_alone(name, text, tmp_path):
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


def test_imagenet(tmp_path):
    names = read_labels("imagenet", tmp_path)
    assert (len(names), names[2], names[999]) == (1000, "great white shark", "toilet tissue")


@pytest.mark.parametrize(
    ("text", "words"), [("", "is empty"), ("My classes\nn01440764 tench", "'My classes'")]
)
def test_a_faulty_text_file_is_refused(text, words, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=words):
        read_labels("a.txt", tmp_path)
