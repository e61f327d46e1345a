"""The small steps beside the network change how much travels, and never the answer."""

from contextlib import closing

import numpy as np
import pytest

from preproc_gen.client import Client
from preproc_gen.client.connection import Connection
from preproc_gen.serving.in_process.transport import of_repository
from tests.support.commands import generate

pytestmark = pytest.mark.slow

SHAPES = ["yolov8_seg", "yolov8_pose", "yolov8_obb"]


@pytest.fixture(scope="module")
def models(data, tmp_path_factory):
    folder, yolox = tmp_path_factory.mktemp("beside"), data / "yolox_nano/yolox_nano.onnx"
    files = {name: data / f"exports/{name}_bare.onnx" for name in SHAPES}
    files["yolox"] = yolox
    for name, model in files.items():
        flags = ["--model", model, "--decoder", name, "--preset=yolox", "--engine=python"]
        generate(folder / "models", name, *flags, "--set=model.prefilter=true")
        generate(folder / "models", f"{name}_whole", *flags)
        generate(folder / "models", f"{name}_fused", *flags, "--fuse")
        if name == "yolox":
            generate(folder / "models", "levels", *flags, "--set=model.normalize_beside=true")
    return folder / "models"


@pytest.fixture(scope="module")
def photos(data):
    return sorted((data / "coco/images").iterdir())


def same(first, second):
    fields = ("boxes", "scores", "classes", "masks", "keypoints", "corners")
    return all(
        np.array_equal(getattr(ours, field), getattr(theirs, field))
        for ours, theirs in zip(first, second, strict=True)
        for field in fields
    )


@pytest.mark.parametrize("name", ["yolox", *SHAPES])
def test_cut_candidates_give_the_numpy_decoders_results_at_every_threshold(models, name, photos):
    cut, whole, fused = (Client.local(models, name + each) for each in ("", "_whole", "_fused"))
    some = photos[: 2 if name in SHAPES else 5]
    # A candidate's very own score is the hardest threshold.
    own = float(whole.detect(some[0])[0].scores[0])
    for threshold in (None, 0, 0.001, 0.6, 1, own, np.nextafter(np.float32(own), np.float32(0))):
        wanted, *others = (
            each.detect(some, score_threshold=threshold) for each in (whole, cut, fused)
        )
        assert all(same(wanted, each) for each in others)


def test_under_100_kb_reach_python_and_a_broken_row_is_among_them(models, photos):
    with closing(Connection(lambda: of_repository(models, "yolox"))) as link:
        for found in Client.local(models, "yolox").preprocess(photos):
            (table,) = link.infer("yolox_model", {"images": found.pixels[None]}).values()
            kept = link.infer("yolox_candidates", {"predictions": table})
            assert sum(each.nbytes for each in kept.values()) < 100_000 < table.nbytes
        table = np.zeros_like(table)
        table[0, 77, 2] = np.nan
        assert link.infer("yolox_candidates", {"predictions": table})["network_rows"] == [[77]]


def test_normalising_beside_the_network_gives_the_same(models, photos):
    assert same(*(Client.local(models, name).detect(photos[:5]) for name in ("yolox", "levels")))
