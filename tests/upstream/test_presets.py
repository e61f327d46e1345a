"""Presets and --from against the real code that models are trained with."""

import json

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
from tests.support.graphs import pipeline
from tests.support.images import noise

SIZES = [(427, 640), (721, 1280), (1280, 853), (1080, 1920), (37, 50), (800, 1400), (640, 640)]
SIZES += np.random.default_rng(3).integers(150, 1500, (25, 2)).tolist()


def check(spec, upstream, sizes=SIZES):
    """On noise, a size or an offset that is one pixel off shows as a hundred levels."""
    graph = in_process(spec)
    for size in sizes:
        image = noise(*size)
        wanted, actual = np.asarray(upstream(image), np.float32), graph.run(image).pixels
        assert actual.shape == wanted.shape, size
        error = np.abs(to_levels(actual, spec.tensor) - to_levels(wanted, spec.tensor)).max()
        assert error <= TOLERANCES[spec.resize.filter] + 1e-3, size


def processed_by(processor):
    return lambda image: processor(Image.fromarray(image), return_tensors="np").pixel_values[0]


def rtmdet(rgb):
    """The values are those of mmdetection's RTMDet config."""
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
    check(spec_from({"preset": preset}), UPSTREAM[preset])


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
def test_ultralytics_letterbox(settings, options):
    spec = spec_from({"preset": "ultralytics"} | settings)
    check(spec, lambda rgb: LetterBox(**options)(image=rgb).transpose(2, 0, 1) / 255)


def test_collate_equals_the_detr_processors_batch():
    _, graph = pipeline({"preset": "detr"})
    images = [noise(*size) for size in SIZES[:3]]
    outputs = list(map(graph.run, images))
    batch, mask = collate(
        Preprocessed(each.pixels, Geometry(*each.geometry, (1, 1)), each.mask, "chw")
        for each in outputs
    )
    wanted = transformers.DetrImageProcessorPil()(images, return_tensors="np")
    assert np.array_equal(mask, wanted.pixel_mask) and mask.dtype == wanted.pixel_mask.dtype
    assert np.abs(batch - wanted.pixel_values).max() * 255 * 0.224 <= 2.001


@pytest.mark.parametrize(
    "model",
    [
        "facebook/detr-resnet-50",
        "google/vit-base-patch16-224",
        "microsoft/resnet-50",
        "facebook/dinov2-small",
    ],
)
def test_from_a_real_hugging_face_file(model, hub_file):
    path = hub_file(model, "preprocessor_config.json")
    hub_file(model, "config.json")
    processor = transformers.AutoImageProcessor.from_pretrained(path.parent, backend="pil")
    check(resolve([], path).spec, processed_by(processor))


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
def test_from_each_common_processors_file(name, data):
    folder = data / "exports" / "processors" / name
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    # YOLOS treats a tall image whose short side is right differently from a wide one.
    sizes = [*SIZES[:12], (1334, 512), (512, 1334)]
    check(resolve([], folder / "preprocessor_config.json").spec, processed_by(processor), sizes)


@pytest.mark.parametrize("name", ["DPT", "MobileNetV1", "Segformer", "Yolos"])
def test_from_a_file_that_leans_on_its_classs_defaults(name, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"image_processor_type": f"{name}ImageProcessor"}))
    processor = getattr(transformers, f"{name}ImageProcessorPil")()
    check(resolve([], tmp_path / "a.json").spec, processed_by(processor), SIZES[:3])


def test_from_a_real_timm_file(hub_file):
    path = hub_file("timm/resnet18.a1_in1k", "config.json")
    settings = timm.models.load_model_config_from_hf("timm/resnet18.a1_in1k")[0]
    transform = timm.data.create_transform(**timm.data.resolve_data_config(settings))
    check(resolve([], path).spec, lambda rgb: transform(Image.fromarray(rgb)))
