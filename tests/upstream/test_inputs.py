"""These tests compare clips, volumes and tensor inputs with PyTorch and transformers."""

import numpy as np
import pytest
import torch
import transformers

from preproc_gen.client import Client, ImageError
from tests.support.commands import generate
from tests.support.graphs import pipeline
from tests.support.images import noise

# These are the values in the configs of MCG-NJU's VideoMAE checkpoints.
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@pytest.mark.parametrize("border", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize(
    ("kind", "extent"), [("signal", (9,)), ("raw", (6, 9)), ("volume", (7, 6, 9))]
)
def test_a_border_equals_torchs_pad(kind, extent, border):
    names = ("left", "right", "top", "bottom", "front", "back")[: 2 * len(extent)]
    amounts = np.array([3, 1, 2, 4, 5, 0][: len(names)])
    if border in ("constant", "replicate"):
        # Only these two of PyTorch's modes allow a margin that is wider than the input.
        amounts *= 4
    pad = {"border": border, "margins": dict(zip(names, amounts.tolist(), strict=True))}
    filled = {"value": 7} if border == "constant" else {}
    _, model = pipeline(
        {"input": kind, "channels": 2, "input_dtype": "float32", "resize": {"mode": "none"}}
        | {"pad": pad | ({"fill": 7} if filled else {})}
    )
    values = np.random.default_rng(0).normal(size=(*extent, 2)).astype(np.float32)
    tensor = torch.from_numpy(values).movedim(-1, 0)[None]
    expected = torch.nn.functional.pad(tensor, amounts.tolist(), border, **filled)[0]
    assert np.array_equal(model.run(values).pixels, expected)


def test_videomae_equals_its_processor():
    spec, model = pipeline({"preset": "videomae"})
    processor = transformers.VideoMAEImageProcessorPil(image_mean=MEAN, image_std=STD)
    for size in [(240, 320), (427, 301), (224, 224), (101, 150)]:
        frames = np.stack([noise(*size, seed) for seed in range(16)])
        expected = processor(list(frames), return_tensors="np").pixel_values[0]
        actual = model.run(frames).pixels
        assert actual.shape == expected.shape
        assert np.abs(actual - expected).max() * 255 * min(spec.std) <= 1.001


def test_tensors_are_taken_with_their_channels_first(here):
    generate("models", "still", "--size=32", "--engine=python")
    generate("models", "clip", "--size=32", "--input=clip")
    frames = np.stack([noise(20, 30, seed) for seed in range(4)])
    tensor = torch.from_numpy(frames).permute(0, 3, 1, 2)
    for name, result_count in (("still", 4), ("clip", 1)):
        client = Client.local("models", name)
        actual = [result.pixels for result in client.preprocess(tensor)]
        expected = [result.pixels for result in client.preprocess(frames)]
        assert np.array_equal(actual, expected) and len(actual) == result_count
        with pytest.raises(ImageError, match=r"float32.*uint8"):
            client.preprocess(tensor / 255)
