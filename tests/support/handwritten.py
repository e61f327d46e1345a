"""This module writes Triton models as people do by hand, with none of the product's code."""

import json
import shutil
from pathlib import Path

from nvidia.dali import fn, math, pipeline_def, types

FAULTS = (
    *("antialias", "subpixel_scale", "odd_padding_side", "size_rounding", "padding_sides"),
    *("fill", "channel_order", "normalization", "resize_rule", "exif"),
)
_pipeline = pipeline_def(batch_size=4, num_threads=1, device_id=None, exec_dynamic=False)

DALI_CONFIG = """
backend: "dali"
max_batch_size: 4
input [{ name: "FILE" data_type: TYPE_UINT8 dims: [-1] allow_ragged_batch: true }]
output [{ name: "TENSOR" data_type: TYPE_FP32 dims: [3, -1, -1] }]
dynamic_batching { preferred_batch_size: [1] }
"""


def _files():
    return fn.external_source(name="FILE", dtype=types.UINT8, ndim=1)


@_pipeline
def usual_recipe():
    """Define the letterbox that most DALI examples show."""
    image = fn.resize(fn.decoders.image(_files()), mode="not_larger", size=(640, 640))
    image = fn.crop(image, crop=(640, 640), out_of_bounds_policy="pad", fill_values=114)
    return fn.crop_mirror_normalize(image, std=255.0)


@_pipeline
def letterbox(faults, side=320):
    """Define YOLO's letterbox, with the named faults from FAULTS built into it."""
    files, upright = _files(), "exif" not in faults
    colours = types.BGR if "channel_order" in faults else types.RGB
    image = fn.decoders.image(files, output_type=colours, adjust_orientation=upright)
    shape = fn.shapes(image, dtype=types.FLOAT64)[:2]
    ratio = side / math.max(shape[0], shape[1])
    exact = shape * (math.min(ratio, 1) if "resize_rule" in faults else ratio)
    size = math.floor(exact + 0.5)
    if "size_rounding" not in faults:
        # Python's `round` takes a tie to the even number, so an odd result of a tie loses 1.
        size = size - (size - exact == 0.5) * (size - 2 * math.floor(size / 2))
    if "subpixel_scale" in faults:
        size = size + math.clamp(exact - size, -0.49, 0.49)
    image = fn.resize(image, size=fn.cast(size, dtype=types.FLOAT), antialias="antialias" in faults)
    position = 0.0 if "padding_sides" in faults else 0.5
    image = fn.crop(
        image,
        crop=(side, side),
        crop_pos_x=position,
        crop_pos_y=position,
        rounding="round" if "odd_padding_side" in faults else "truncate",
        out_of_bounds_policy="pad",
        fill_values=128 if "fill" in faults else 114,
    )
    if "normalization" in faults:
        return fn.crop_mirror_normalize(image, mean=[123.7, 116.3, 103.5], std=[58.4, 57.1, 57.4])
    return fn.crop_mirror_normalize(image, std=255.0)


def add_dali(repository, name, pipeline, config=DALI_CONFIG):
    """Write a DALI model into the repository. With a config of None, it gets no config file."""
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "1" / "model.dali").write_bytes(pipeline.serialize())
    if config is not None:
        (repository / name / "config.pbtxt").write_text(config)


def add_opencv(
    repository,
    name,
    source="data_type: TYPE_UINT8 dims: [-1]",
    result="data_type: TYPE_FP32 dims: [3, -1, -1]",
    batch_size=1,
    **options,
):
    """Write a Python-backend model into the repository. opencv_model.py lists the options."""
    (repository / name / "1").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("opencv_model.py"), repository / name / "1" / "model.py")
    (repository / name / "1" / "options.json").write_text(json.dumps(options))
    (repository / name / "config.pbtxt").write_text(
        f'backend: "python" max_batch_size: {batch_size} '
        f'input [{{ name: "in" {source} }}] output [{{ name: "out" {result} }}]'
    )


def add_ensemble(repository, name, steps, inputs, outputs):
    """Write an ensemble into the repository.

    Each step is a model's name, its input map and its output map. `inputs` and `outputs` hold each
    tensor's config text, by the tensor's name.
    """

    def mapping(field, wires):
        return " ".join(
            f'{field} {{ key: "{key}" value: "{wire}" }}' for key, wire in wires.items()
        )

    lines = ['platform: "ensemble" max_batch_size: 1']
    for field, tensors in (("input", inputs), ("output", outputs)):
        lines += [f'{field} {{ name: "{key}" {text} }}' for key, text in tensors.items()]
    lines.append("ensemble_scheduling {")
    for model, input_map, output_map in steps:
        maps = f"{mapping('input_map', input_map)} {mapping('output_map', output_map)}"
        lines.append(f'step {{ model_name: "{model}" model_version: -1 {maps} }}')
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "config.pbtxt").write_text("\n".join([*lines, "}"]))
