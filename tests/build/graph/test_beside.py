"""Separate steps for normalising and the score prefilter copy less data, with equal results."""

from contextlib import closing

import numpy as np
import pytest

from preproc_gen.client import Client
from preproc_gen.client.connection import Connection
from preproc_gen.serving.in_process.transport import open_repository
from tests.support.commands import generate

pytestmark = pytest.mark.slow

OTHER_TASKS = ["yolov8_seg", "yolov8_pose", "yolov8_obb"]


@pytest.fixture(scope="module")
def models(data, tmp_path_factory):
    folder, yolox = tmp_path_factory.mktemp("beside"), data / "yolox_nano/yolox_nano.onnx"
    files = {name: data / f"exports/{name}_bare.onnx" for name in OTHER_TASKS}
    files["yolox"] = yolox
    for name, model in files.items():
        flags = ["--model", model, "--decoder", name, "--preset=yolox", "--engine=python"]
        generate(folder / "models", name, *flags, "--set=model.prefilter=true")
        generate(folder / "models", f"{name}_unfiltered", *flags)
        generate(folder / "models", f"{name}_fused", *flags, "--fuse")
        if name == "yolox":
            generate(folder / "models", "levels", *flags, "--set=model.normalize_beside=true")
    return folder / "models"


@pytest.fixture(scope="module")
def photos(data):
    return sorted((data / "coco/images").iterdir())


def are_equal(first, second):
    fields = ("boxes", "scores", "classes", "masks", "keypoints", "corners")
    return all(
        np.array_equal(getattr(ours, field), getattr(theirs, field))
        for ours, theirs in zip(first, second, strict=True)
        for field in fields
    )


@pytest.mark.parametrize("name", ["yolox", *OTHER_TASKS])
def test_the_prefilter_keeps_the_results_the_same_at_every_threshold(models, name, photos):
    separate = Client.local(models, name)
    unfiltered = Client.local(models, f"{name}_unfiltered")
    fused = Client.local(models, f"{name}_fused")
    images = photos[: 2 if name in OTHER_TASKS else 5]
    # The hardest thresholds are a candidate's exact score, and the number just below it.
    score = float(unfiltered.detect(images[0])[0].scores[0])
    just_below = np.nextafter(np.float32(score), np.float32(0))
    for threshold in (None, 0, 0.001, 0.6, 1, score, just_below):
        expected = unfiltered.detect(images, score_threshold=threshold)
        for client in (separate, fused):
            assert are_equal(expected, client.detect(images, score_threshold=threshold))


def test_the_prefilter_passes_on_under_100_kb_and_keeps_a_row_with_nan(models, photos):
    with closing(Connection(lambda: open_repository(models, "yolox"))) as connection:
        for preprocessed in Client.local(models, "yolox").preprocess(photos):
            inputs = {"images": preprocessed.pixels[None]}
            (table,) = connection.infer("yolox_model", inputs).values()
            kept = connection.infer("yolox_candidates", {"predictions": table})
            assert sum(output.nbytes for output in kept.values()) < 100_000 < table.nbytes
        table = np.zeros_like(table)
        table[0, 77, 2] = np.nan
        kept = connection.infer("yolox_candidates", {"predictions": table})
        assert kept["network_rows"] == [[77]]


def test_normalising_beside_the_network_gives_the_same_results(models, photos):
    expected = Client.local(models, "yolox").detect(photos[:5])
    assert are_equal(expected, Client.local(models, "levels").detect(photos[:5]))
