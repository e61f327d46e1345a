"""These tests import the config of every image processor that transformers ships."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

from preproc_gen.checks.training import recovery
from preproc_gen.checks.training.origins import recover_processor
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.pixels import preprocess, to_levels
from preproc_gen.resolve.importers import import_json
from preproc_gen.resolve.importers.processor_classes import PROCESSOR_CLASSES
from preproc_gen.resolve.resolution import resolve
from tests.support.images import noise

MANUAL = Path(__file__).parents[2] / "docs/guides/models.md"
PHOTO_SIZES = [(61, 83), (130, 47), (40, 40), (35, 97)]
# The test shrinks a processor until its longest side is near this, which makes probing cheap.
SMALL_SIDE = 48


def shipped_classes():
    """Return the name of each processor class, preferring the variant that uses Pillow."""
    variants = IMAGE_PROCESSOR_MAPPING_NAMES.values()
    return sorted({names.get("pil") or names["torchvision"] for names in variants})


def small_config(name):
    """Return the config that a processor saves, with its sizes scaled down together."""
    config = {"image_processor_type": name.removesuffix("Pil")}
    if name.startswith("TimmWrapper"):
        return {"pretrained_cfg": {"input_size": [3, SMALL_SIDE, SMALL_SIDE]}}
    try:
        config = json.loads(getattr(transformers, name)().to_json_string())
    except (ImportError, ValueError, TypeError):
        # The product must refuse such a processor too.
        return config
    sizes = [config.get(key) for key in ("size", "crop_size", "pad_size")]
    sizes = [size for size in sizes if isinstance(size, dict)]
    longest = max((side for size in sizes for side in size.values() if side), default=0)
    # A larger number is a count of pixels, not a side.
    if SMALL_SIDE < longest < 5000:
        for size in sizes:
            size.update({key: side * SMALL_SIDE // longest for key, side in size.items() if side})
    return config


def assert_reproduces(spec, folder, sizes=PHOTO_SIZES):
    """Check that the spec gives the pixels of the folder's processor, within one grey level."""
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    for size in sizes:
        image = noise(*size)
        outputs = processor(Image.fromarray(image))
        # Idefics returns its images without a mapping around them.
        (expected,) = np.asarray(outputs if isinstance(outputs, list) else outputs["pixel_values"])
        actual = preprocess(spec, image).pixels
        assert actual.shape == expected.shape, (folder.name, size)
        error = np.abs(to_levels(actual, spec.tensor) - to_levels(expected, spec.tensor)).max()
        assert error <= 1.02, (folder.name, size)


def write_config(folder, config):
    folder.mkdir(exist_ok=True)
    name = "config.json" if "pretrained_cfg" in config else "preprocessor_config.json"
    if "pretrained_cfg" in config:
        config = config | {
            "model_type": "timm_wrapper",
            "architecture": "resnet18",
            "num_classes": 2,
        }
    (folder / name).write_text(json.dumps(config))
    return folder / name


def test_every_processor_is_matched_or_refused_as_the_manual_counts(tmp_path, monkeypatch):
    matched, refused = [], []
    # No processor is random, so two calls in place of dozens are enough to show that.
    monkeypatch.setattr(recovery, "_CALLS_TO_DETECT_RANDOMNESS", 2)
    for name in shipped_classes():
        path = write_config(tmp_path / name, small_config(name))
        try:
            spec = resolve([], import_json(path, recover_processor)).spec
        except InputError as error:
            assert str(path) in str(error), name
            refused.append(name)
        else:
            assert_reproduces(spec, path.parent)
            matched.append(name)
    print("Matched:", *matched)
    counts = re.search(
        r"transformers ([\d.]+) ships (\d+) image processors.*?(\d+) are matched",
        " ".join(MANUAL.read_text().split()),
    )
    if transformers.__version__.startswith(f"{counts[1]}."):
        assert (len(matched) + len(refused), len(matched)) == (int(counts[2]), int(counts[3]))
    else:
        assert len(matched) >= int(counts[3])


@pytest.mark.parametrize("family", sorted(PROCESSOR_CLASSES.keys() - {"mobilevit"}))
def test_the_built_in_defaults_are_those_of_the_class(family, tmp_path):
    (name,) = [name for name in shipped_classes() if name.lower() == f"{family}imageprocessorpil"]
    path = write_config(tmp_path, {"image_processor_type": name.removesuffix("Pil")})
    assert_reproduces(resolve([], path).spec, tmp_path, PHOTO_SIZES[:2])


FIT = {"size": {"max_height": 40, "max_width": 56}}
PAD = {"do_pad": True, "pad_size": {"height": 40, "width": 56}}
APPLE = {"size": 72, "crop_size": 64, "resample": 2, "do_flip_channels": True}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("MobileViT", APPLE),
        ("MobileViT", {"size": 288, "do_flip_channel_order": False, "do_normalize": True}),
        ("EfficientNet", {"size": 48, "resample": 0, "image_std": [0.47, 0.46, 0.48]}),
        ("EfficientNet", {"size": 48, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("EfficientNet", {"size": 48, "do_normalize": False, "rescale_offset": True}),
        (
            "EfficientNet",
            {"size": 48, "include_top": False, "do_center_crop": True, "crop_size": 41},
        ),
        ("RTDetr", FIT | PAD),
        ("Detr", FIT | PAD),
        ("Detr", FIT),
        ("Yolos", FIT | PAD),
        ("ConditionalDetr", {"size": 48, "max_size": 80}),
        ("DeformableDetr", FIT | PAD),
    ],
    ids=str,
)
def test_a_built_in_processor_is_read_without_running_it(name, settings, tmp_path):
    path = write_config(tmp_path, {"image_processor_type": f"{name}ImageProcessor"} | settings)
    assert_reproduces(resolve([], path).spec, tmp_path)
