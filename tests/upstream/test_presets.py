"""These tests compare presets and --from with the code that models are trained with."""

import mmcv
import numpy as np
import pytest
import timm.data
import torchvision
import transformers
from PIL import Image
from ultralytics.data.augment import LetterBox
from yolox.data.data_augment import preproc

from preproc_gen.checks.verify.comparison import TOLERANCES
from preproc_gen.checks.verify.executors import in_process
from preproc_gen.client import Geometry, Preprocessed, collate
from preproc_gen.reference.pixels import to_levels
from preproc_gen.resolve.loading import spec_from
from preproc_gen.resolve.resolution import resolve
from tests.support.exports import write_processor
from tests.support.graphs import pipeline
from tests.support.images import noise

SIZES = [(427, 640), (721, 1280), (1280, 853), (1080, 1920), (37, 50), (800, 1400), (640, 640)]
SIZES += np.random.default_rng(3).integers(150, 1500, (5, 2)).tolist()


def assert_matches(spec, upstream, sizes=SIZES):
    """Compare the served engine with a library on noise, where a shift of one pixel is obvious."""
    graph = in_process(spec)
    for size in sizes:
        image = noise(*size)
        expected, actual = np.asarray(upstream(image), np.float32), graph.run(image).pixels
        assert actual.shape == expected.shape, size
        error = np.abs(to_levels(actual, spec.tensor) - to_levels(expected, spec.tensor)).max()
        assert error <= TOLERANCES[spec.resize.filter] + 1e-3, size


def processed_by(processor):
    """Return a function that runs a transformers processor on one RGB array."""
    return lambda image: processor(Image.fromarray(image), return_tensors="np").pixel_values[0]


def rtmdet(rgb):
    """Preprocess with mmcv, using the values in mmdetection's RTMDet config."""
    image = mmcv.impad(
        mmcv.imrescale(rgb[..., ::-1], (640, 640)), shape=(640, 640), pad_val=(114,) * 3
    )
    mean, std = np.array([103.53, 116.28, 123.675]), np.array([57.375, 57.12, 58.395])
    return mmcv.imnormalize(image, mean, std, to_rgb=False).transpose(2, 0, 1)


UPSTREAM = {
    "yolox": lambda rgb: preproc(rgb[..., ::-1], (640, 640))[0],
    "rtmdet": rtmdet,
    "imagenet": lambda rgb: torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()(
        Image.fromarray(rgb)
    ),
    "detr": processed_by(transformers.DetrImageProcessorPil()),
    "rtdetr": processed_by(transformers.RTDetrImageProcessorPil()),
    "sam": processed_by(transformers.SamImageProcessorPil()),
    "clip": processed_by(transformers.CLIPImageProcessorPil()),
    "vit": processed_by(transformers.ViTImageProcessorPil()),
}


@pytest.mark.parametrize("preset", UPSTREAM)
def test_a_preset_equals_upstream(preset):
    assert_matches(spec_from({"preset": preset}), UPSTREAM[preset])


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"pad": {"stride": 32}}, {"auto": True}),
        ({"pad": {"sides": "one-sided"}}, {"center": False}),
        ({"resize": {"mode": "stretch"}}, {"scale_fill": True}),
        ({"resize": {"upscale": False}}, {"scaleup": False}),
        ({"resize": {"height": 384}}, {"new_shape": (384, 640)}),
    ],
    ids=str,
)
def test_letterbox_options_equal_ultralytics(settings, options):
    spec = spec_from({"preset": "ultralytics"} | settings)
    assert_matches(spec, lambda rgb: LetterBox(**options)(image=rgb).transpose(2, 0, 1) / 255)


def test_collate_equals_the_detr_processors_batch():
    _, graph = pipeline({"preset": "detr"})
    images = [noise(*size) for size in SIZES[:3]]
    outputs = list(map(graph.run, images))
    batch, mask = collate(
        Preprocessed(output.pixels, Geometry(*output.geometry, (1, 1)), output.mask, "chw")
        for output in outputs
    )
    expected = transformers.DetrImageProcessorPil()(images, return_tensors="np")
    assert np.array_equal(mask, expected.pixel_mask) and mask.dtype == expected.pixel_mask.dtype
    assert np.abs(batch - expected.pixel_values).max() * 255 * 0.224 <= 2.001


@pytest.mark.parametrize(
    "model",
    [
        "facebook/detr-resnet-50",
        "google/vit-base-patch16-224",
        "microsoft/resnet-50",
        "facebook/dinov2-small",
    ],
)
def test_a_real_processor_config_equals_transformers(model, hub_file):
    path = hub_file(model, "preprocessor_config.json")
    hub_file(model, "config.json")
    processor = transformers.AutoImageProcessor.from_pretrained(path.parent, backend="pil")
    assert_matches(resolve([], path).spec, processed_by(processor), SIZES[:5])


@pytest.mark.parametrize(
    "name",
    [
        "siglip",
        "dinov2",
        "convnext",
        "deit",
        "beit",
        "mobilenet_v2",
        "segformer",
        "depth_anything",
        "yolos",
        "rt_detr",
    ],
)
def test_a_typical_processor_config_equals_transformers(name, tmp_path):
    folder = write_processor(name, tmp_path)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    # YOLOS treats a tall image whose short side is right differently from a wide one.
    sizes = [*SIZES[:3], (37, 50), (1334, 512), (512, 1334)]
    assert_matches(
        resolve([], folder / "preprocessor_config.json").spec, processed_by(processor), sizes
    )


def test_a_real_timm_config_equals_timm(hub_file):
    path = hub_file("timm/resnet18.a1_in1k", "config.json")
    settings = timm.models.load_model_config_from_hf("timm/resnet18.a1_in1k")[0]
    transform = timm.data.create_transform(**timm.data.resolve_data_config(settings))
    assert_matches(resolve([], path).spec, lambda rgb: transform(Image.fromarray(rgb)))
