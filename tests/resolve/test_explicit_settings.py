"""These tests check how spec files, flags and `--set` are read, merged and refused."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.contradictions import complete_spec
from preproc_gen.resolve.loading import assignment_layer, over_preset
from preproc_gen.resolve.presets import load_preset, preset_names
from preproc_gen.resolve.settings import KEYS
from tests.support import ROOT
from tests.support.commands import cli, refusal, snapshot
from tests.support.graphs import DALI_PRESETS

CLEAN = """\
resize:
  height: 320
  width: 416
pad:
  sides: one-sided
tensor:
  color: bgr
  std: 0.001
"""
# Each alias repeats the one before it nine times, so this text expands to 9**9 values.
ALIASES = "a0: &a0 {x: y}\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 10)
)
# Each of these files means the same as CLEAN.
SPELLINGS = {
    "BOM": b"\xef\xbb\xbf" + CLEAN.encode(),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "comments": ("# größe\n---\n" + CLEAN.replace("\n", "  # why\n")).encode(),
    "capitals": CLEAN.replace("bgr", "BGR").replace("resize", "Resize").encode(),
    "underscore": CLEAN.replace("one-sided", "one_sided").encode(),
    "exponent": CLEAN.replace("0.001", "1e-3").encode(),
    "quotes": CLEAN.replace("320", '"320"').encode(),
    "empty section": (CLEAN + "serving:\n").encode(),
    "alias": CLEAN.replace("320", "&side 320").encode() + b"serving: {max_batch_size: 8}",
    "dotted": CLEAN.replace("pad:\n  sides", "pad.sides").encode(),
}


def generated(folder, *arguments):
    """Run `generate` into a folder, and return the contents of its files."""
    cli("generate", "-o", folder, *arguments)
    return snapshot(folder)


def resolved(*flags):
    """Run `generate`, and return the spec in the manifest that it wrote."""
    return json.loads(generated("out", *flags)["letterbox/manifest.json"])["spec"]


@pytest.mark.parametrize("form", SPELLINGS)
def test_a_spec_as_people_type_it_gives_the_same_repository(form, here):
    (here / "clean.yaml").write_text(CLEAN)
    (here / "my spéc 仕様.yaml").write_bytes(SPELLINGS[form])
    assert generated("a b", "my spéc 仕様.yaml") == generated("clean", "clean.yaml")


def test_flags_and_a_file_give_the_same_repository(here):
    (here / "spec.yaml").write_text(CLEAN)
    flags = ["--height=320", "--width=416", "--pad=one-sided", "--color=bgr", "--std=0.001"]
    assert generated("flags", *flags) == generated("file", "spec.yaml")


def test_precedence_is_preset_then_file_then_flags_then_set(here):
    (here / "spec.yaml").write_text(
        "preset: yolox\npad: {fill: 1}\nresize: {height: 96, width: 96}"
    )
    spec = resolved("spec.yaml", "--size=128", "--set=resize.width=160")
    assert (spec["tensor"]["color"], spec["pad"]["fill"]) == ("bgr", [1, 1, 1])
    assert (spec["resize"]["height"], spec["resize"]["width"]) == (128, 160)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--size=0"], ["resize.height", "0", "--size", "greater than or equal to 1"]),
        (["--size=big"], ["resize.height", "big", "integer"]),
        (["--fill=300"], ["pad.fill", "300", "0 to 255"]),
        (["--fill=1,2"], ["pad.fill", "[1, 2]", "three"]),
        (["--std=0"], ["tensor.std", "greater than 0"]),
        (["--mean=nan"], ["tensor.mean", "finite"]),
        (["--name=../up"], ["name", "../up", "letters"]),
        (["--name", 'a" backend: "b'], ["name", "letters"]),
        (["--preset=yolo5"], ["yolo5", "'yolov5'"]),
        (["--set=pad.fil=3"], ["pad.fil", "3", "'fill'"]),
        (["--set=fill=3"], ["'pad.fill'"]),
        (["--set=pad"], ["key=value"]),
        (["--dtype=int8"], ["tensor.dtype", "int8", "float16"]),
        (["--size=64", "--height=32"], ["--size", "--height"]),
        (["--fill=0", "--border=reflect"], ["pad.fill", "pad.border"]),
        (["--stride=32", "--stretch"], ["pad.stride", "resize.mode"]),
        (["--dtype=uint8", "--mean=0.5"], ["tensor.mean", "tensor.dtype"]),
        (["--dtype=uint8", "--preset=imagenet"], ["tensor.mean", "tensor.dtype"]),
        (["--pad=none", "--fill=3"], ["pad.fill", "pad.sides"]),
        (["--dtype=float16", "--std=0.00001"], ["tensor.std", "float16", "infinite"]),
        (["--dtype=float16", "--set=tensor.divide_by=0.001"], ["tensor.divide_by", "infinite"]),
        (["--std=1e-40"], ["tensor.std", "float32", "infinite"]),
        (
            ["--dtype=float16", "--set=pad={after_normalize: true, fill: 1e5}"],
            ["pad.fill", "65504"],
        ),
        (["--set=kubernetes.claim=a..b"], ["kubernetes.claim", "a..b", "each side"]),
        (["--set=kubernetes.secret=a.-b"], ["kubernetes.secret", "each side"]),
        (["--set=limits.batch_megapixels=9"], ["limits.batch_megapixels", "limits.megapixels"]),
        (["missing.yaml"], ["missing.yaml", "Check the path"]),
    ],
    ids=lambda value: " ".join(value),
)
def test_bad_input_gets_one_message_and_writes_nothing(flags, words, here):
    message = refusal("generate", *flags)
    assert [word for word in words if word not in message] == []
    assert message.count("\n") == 1
    assert list(here.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pad:\n  fill: 1\n  fill: 2\n", "line 3: not valid YAML: the key 'fill' appears twice"),
        ("pad: {fill: 1}\npad.fill: 2\n", "'pad.fill' appears twice"),
        ("resize: {heigth: 1}", "Did you mean 'height'?"),
        ("resize:\n\theight: 1", "spaces, not tabs"),
        ("resize: 640", "it is a section"),
        ("", "holds no settings"),
        pytest.param(ALIASES, "aliases multiply", id="aliases"),
        pytest.param(
            ALIASES.replace("[*", "{<<: [*").replace("]\n", "]}\n"), "aliases", id="merges"
        ),
        pytest.param("name: " + "[" * 2000 + "]" * 2000, "nested over", id="brackets"),
        ("name: &a [*a]", "refers to itself"),
        ("name: !!int x", "!!tag"),
        ("format: 4\nnovelty: 1", "Upgrade preproc-gen"),
    ],
)
def test_a_faulty_spec_file_is_explained(text, expected, here):
    (here / "spec.yaml").write_text(text)
    assert expected in refusal("generate", "spec.yaml")


@given(
    st.lists(
        st.tuples(
            st.sampled_from(KEYS),
            st.sampled_from(["", "0", "-1", "7", "1e999", "true", "[]", "{}", "[1, x]", "{a: 1}"])
            | st.text(max_size=6),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_any_assignment_gives_a_spec_or_a_message(assignments):
    try:
        spec = complete_spec(
            over_preset([assignment_layer(f"{key}={text}") for key, text in assignments])
        )
    except InputError as error:
        assert len(str(error)) > 20
    else:
        assert type(spec).model_validate(spec.model_dump(mode="json")) == spec


@pytest.mark.parametrize("name", preset_names())
def test_a_printed_preset_is_a_spec_for_the_same_graph(name, here):
    printed = cli("presets", name).stdout
    assert load_preset(name).source in printed
    assert name in cli("presets").stdout
    (here / "spec.yaml").write_text(printed)
    if name in DALI_PRESETS:
        graph = "letterbox_dali/1/model.dali"
    else:
        graph = "letterbox_preprocess/config.pbtxt"
    assert generated("a", "spec.yaml")[graph] == generated("b", "--preset", name)[graph]


def test_every_key_is_documented():
    page = (ROOT / "docs/reference/spec.md").read_text()
    sections = {key.rpartition(".")[0] for key in KEYS}
    leaves = [key for key in KEYS if key not in sections and key.count(".") < 2]
    assert [key for key in leaves if f"`{key}`" not in page] == []
