"""These tests cover models that take grey images, many channels, clips, volumes or signals."""

import json

import numpy as np
import pytest
from PIL import Image

from preproc_gen.client import Client, ImageError
from preproc_gen.serving.server.local import LocalServer
from tests.support import networks
from tests.support.commands import FEWER_CASES, cli, cli_json, generate, refusal
from tests.support.images import photo

# Each kind has the flags for `generate`, and the shape of its array, or None if it takes a file.
KINDS = {
    "gray": (["--color=gray", "--size=48"], None),
    "ocr": (["--preset=paddleocr"], None),
    "deep": (["--input-dtype=uint16", "--size=48"], None),
    "bands": (["--channels=5", "--input-dtype=float32", "--size=48"], (30, 40, 5)),
    "clip": (["--input=clip", "--frames=4", "--size=48", "--mask"], (6, 30, 40, 3)),
    "volume": (["--input=volume", "--channels=1", "--size=16", "--border=reflect"], (6, 9, 12, 1)),
    "signal": (["--input=signal", "--channels=2", "--width=100", "--border=circular"], (70, 2)),
}


def sample(kind):
    flags, shape = KINDS[kind]
    values = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    return values.astype(np.float32) / 255 if "--input-dtype=float32" in flags else values


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("1,1,32,128", {"input": "encoded", "color": "gray", "layout": "chw"}),
        ("1,13,64,64", {"input": "raw", "channels": 13}),
        ("1,16,3,64,64", {"input": "clip", "layout": "tchw"}),
        ("1,3,8,64,64", {"input": "clip", "layout": "chw"}),
        ("1,32,32,32,1", {"input": "volume", "channels": 1, "layout": "hwc"}),
        ("1,1,8,64,64", None),
    ],
)
def test_a_models_input_selects_the_kind_or_asks(shape, expected, here):
    model = networks.with_outputs(here / "m.onnx", f"float[{shape}] x", out=(1, 7))
    command = ["generate", "--model", model, "--decoder=none", "--pad=two-sided", FEWER_CASES]
    if expected is None:
        assert "--input clip or --input volume" in refusal(*command)
        return
    cli(*command)
    spec = json.loads((here / "model_repository/letterbox/manifest.json").read_text())["spec"]
    assert expected.items() <= (spec | spec["tensor"]).items()
    cli("verify")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds") / "models"
    for name, (flags, _) in KINDS.items():
        generate(folder, name, *flags, FEWER_CASES)
    with LocalServer(folder) as server:
        yield folder, server.url


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_verify_passes_a_server_and_fails_a_planted_fault(kind, served, here):
    folder, url = served
    assert len(cli_json("verify", folder, "--name", kind, "--url", url)["cases"]) > 5
    generate("models", kind, *KINDS[kind][0], FEWER_CASES, "--engine=python")
    path = here / f"models/{kind}_preprocess/1/runtime/pixels/preprocess.py"
    path.write_text(path.read_text().replace("stack, axes)", "stack, axes)[:, :, ::-1]"))
    assert "cases differ" in cli("verify", "models", status=1).stdout


@pytest.mark.slow
def test_a_wrong_rank_type_or_channel_count_names_both_shapes(served):
    clip = sample("clip")
    with Client(served[1], "clip") as client:
        (result,) = client.preprocess(clip)
        assert (result.geometry.source_depth, result.mask.shape) == (6, (4, 48, 48))
        for wrong in (clip[0], clip.astype(np.float32), clip[..., :2]):
            with pytest.raises(ImageError, match=r"uint8 of shape \(T, H, W, 3\)") as error:
                client.preprocess(wrong)
            assert f"{wrong.dtype} array of shape {wrong.shape}" in str(error.value)


def test_an_array_file_gives_the_same_result_from_a_list_and_from_a_generator(here):
    # The file is over the size limit for image files, which does not apply to arrays.
    flags = [*KINDS["bands"][0], "--engine=python", "--set=limits.megabytes=0.01"]
    generate("models", "bands", *flags, FEWER_CASES)
    np.save("a.npy", sample("bands"))
    with Client.local("models") as client:
        (from_list,) = client.iter_preprocess(["a.npy"])
        (from_generator,) = client.iter_preprocess(iter(["a.npy"]))
    assert np.array_equal(from_generator.pixels, from_list.pixels)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "deep"])
def test_preview_draws_every_kind_of_input(kind, here):
    flags, shape = KINDS[kind]
    name = "a.npy" if shape else "a.jpg"
    if shape:
        np.save(name, sample(kind))
    else:
        (here / name).write_bytes(photo())
    cli("preview", name, *(flag for flag in flags if flag != "--mask"), "-o", "p.png")
    assert np.asarray(Image.open("p.png")).std() > 10
