"""This module says how to fix each cause, in the terms of the library that a step uses.

Each function below returns the fix for one cause, by library. A library with no entry gets the
plain description under "unknown". Each is named after its cause, and takes the expected spec.
"""

import json
from collections.abc import Callable

import numpy as np

from preproc_gen.checks.audit.geometry_findings import (
    ROUNDING_WORDS,
    describe_padding,
    describe_resize,
)
from preproc_gen.checks.audit.libraries import library_of, responsible_step
from preproc_gen.checks.audit.observation import Observation
from preproc_gen.checks.audit.pixel_findings import expected_fill
from preproc_gen.checks.audit.resampling import SPEC_FILTERS
from preproc_gen.checks.audit.values import Normalization, numbers_text
from preproc_gen.protocol.tensors import DALI_BORDERS
from preproc_gen.spec.model import Spec

# The text of a fix, by the name of the library that it is written for.
Fixes = dict[str, str]

# Each library's name for a filter, by the filter's kernel and whether it antialiases.
_OPENCV_FILTERS = {
    ("linear", False): "INTER_LINEAR",
    ("cubic (a = -0.75)", False): "INTER_CUBIC",
    ("area", False): "INTER_AREA",
    ("nearest (OpenCV's)", False): "INTER_NEAREST",
}
_PILLOW_FILTERS = {
    ("linear", True): "BILINEAR",
    ("cubic (a = -0.5)", True): "BICUBIC",
    ("Lanczos 3", True): "LANCZOS",
    ("nearest", False): "NEAREST",
}
# These are by kernel alone, because antialiasing is a separate argument.
_TORCHVISION_FILTERS = {
    "linear": "BILINEAR",
    "cubic (a = -0.5)": "BICUBIC",
    "cubic (a = -0.75)": "BICUBIC",
    "nearest": "NEAREST_EXACT",
    "nearest (OpenCV's)": "NEAREST",
}
_DALI_FILTERS = {
    "linear": "LINEAR",
    "cubic (a = -0.5)": "CUBIC",
    "Lanczos 3": "LANCZOS3",
    "nearest": "NN",
}
_ONNX_FILTERS = {
    "linear": 'mode="linear", coordinate_transformation_mode="half_pixel"',
    "cubic (a = -0.5)": 'mode="cubic", coordinate_transformation_mode="half_pixel", '
    "cubic_coeff_a=-0.5",
    "cubic (a = -0.75)": 'mode="cubic", coordinate_transformation_mode="half_pixel", '
    "cubic_coeff_a=-0.75",
    "nearest": 'mode="nearest", coordinate_transformation_mode="half_pixel", '
    'nearest_mode="round_prefer_ceil"',
    "nearest (OpenCV's)": 'mode="nearest", coordinate_transformation_mode="asymmetric", '
    'nearest_mode="floor"',
}
_OPENCV_BORDERS = {
    "constant": "CONSTANT",
    "reflect": "REFLECT_101",
    "symmetric": "REFLECT",
    "replicate": "REPLICATE",
    "circular": "WRAP",
}
_PYTHON_ROUNDINGS = {
    "half_even": "round(length * scale)",
    "half_up": "int(length * scale + 0.5)",
    "dali": "int(np.float32(length) * np.float32(scale) + 0.5)",
    "floor": "int(length * scale)",
    "ceil": "math.ceil(length * scale)",
}
# The spec keys that decide each cause in a pipeline that preproc-gen wrote.
_SPEC_KEYS = {
    "channel_order": "tensor.color",
    "normalization": "tensor.divide_by tensor.mean tensor.std",
    "resize_rule": "resize.mode resize.height resize.width resize.max_size resize.upscale crop",
    "padding_sides": "pad.sides pad.stride pad.axes pad.margins",
    "exif": "decode.exif_orientation",
    "antialias": "resize.filter",
    "filter": "resize.filter",
    "fill": "pad.fill pad.after_normalize",
    "border": "pad.border",
    "size_rounding": "resize.rounding",
    "odd_padding_side": "pad.odd_pixel",
    "crop_offset": "crop.rounding",
}


def fix_for(cause: str, observation: Observation, expected: Spec) -> str:
    """Return the fix for a cause. It names the step to change, if the audit examined several."""
    if cause == "unexplained":
        return "look for an operation beyond decoding, resizing, cropping, padding and normalising"
    step = responsible_step(observation, cause)
    library = library_of(observation, step)
    if library == "preproc-gen" and cause in _SPEC_KEYS:
        return f"generate the pipeline with {_spec_settings(_SPEC_KEYS[cause], expected)}"
    fixes = _FIXES[cause](expected)
    fix = fixes.get(library, fixes["unknown"])
    if step and len(observation.subject.steps) > 1:
        return f"in '{step.name}', {fix}"
    return fix


def _spec_settings(keys: str, expected: Spec) -> str:
    """Return the expected value of each dotted key. Spaces separate the keys in `keys`."""
    content, settings = expected.model_dump(mode="json"), []
    for key in keys.split():
        section, _, name = key.partition(".")
        value = content[section][name] if name else content[section]
        settings.append(f"{key}: {json.dumps(value)}")
    return ", ".join(settings)


def _for_python_libraries(fix: str) -> Fixes:
    return dict.fromkeys(("opencv", "pillow", "torchvision"), fix)


def _channel_order(expected: Spec) -> Fixes:
    order = expected.tensor.color.upper()
    opencv = "remove the conversion to RGB, since OpenCV decodes to BGR"
    if order == "RGB":
        opencv = "convert once with cv2.cvtColor(image, cv2.COLOR_BGR2RGB), since OpenCV gives BGR"
    return {
        "dali": f"pass output_type=types.{order} to the decoder",
        "opencv": opencv,
        "pillow": f"reverse the channels to {order} with np.asarray(image)[..., ::-1], or remove "
        "such a reversal",
        "torchvision": f"reverse the channels to {order} with image.flip(-3), or remove that flip",
        "onnx": f"reverse the channels to {order} with a Gather of [2, 1, 0] on their axis",
        "unknown": f"put the channels in the order {order}",
    }


def _normalization(expected: Spec) -> Fixes:
    normalization = Normalization.of(expected.tensor)
    mean, std = -normalization.bias / normalization.gain, 1 / normalization.gain
    mean_text, std_text = numbers_text(mean), numbers_text(std)
    numpy_fix = f"compute (np.float32(image) - {mean_text}) / {std_text} on values from 0 to 255"
    unit_mean, unit_std = (np.round(levels / 255, 6).tolist() for levels in (mean, std))
    return {
        "dali": f"pass mean={mean_text} and std={std_text} to crop_mirror_normalize",
        "opencv": numpy_fix,
        "pillow": numpy_fix,
        "torchvision": f"use Normalize(mean={unit_mean}, std={unit_std}) on values from 0 to 1",
        "onnx": f"use a Sub of {mean_text} and then a Div by {std_text}, on values from 0 to 255",
        "unknown": f"subtract {mean_text} from values of 0 to 255, and divide by {std_text}",
    }


def _resize_rule(expected: Spec) -> Fixes:
    resize = expected.resize
    if resize.mode == "none":
        return {"unknown": "remove the resize"}
    fixes = {"unknown": f"change the resize so that it {describe_resize(expected)}"}
    if resize.mode not in ("not_larger", "not_smaller", "stretch") or resize.max_size:
        return fixes
    height, width = resize.height, resize.width
    min_or_max = "min" if resize.mode == "not_larger" else "max"
    cap = "" if resize.upscale else ", 1"
    scale = f"{min_or_max}({height} / height, {width} / width{cap})"
    fixes |= _for_python_libraries(f"resize both sides by the same scale = {scale}")
    fixes["onnx"] = (
        f'give Resize the sizes [{height}, {width}] and keep_aspect_ratio_policy="{resize.mode}"'
    )
    if resize.mode == "stretch":
        fixes["opencv"] = f"use cv2.resize(image, ({width}, {height}))"
        fixes["pillow"] = f"use image.resize(({width}, {height}))"
        fixes["torchvision"] = f"use Resize(({height}, {width}))"
    fixes["dali"] = f'pass mode="{resize.mode}" and size=({height}, {width}) to resize'
    if not resize.upscale:
        for library in ("dali", "onnx"):
            fixes[library] += ", and cap the size at the image's own"
    if crop := expected.crop:
        for library in fixes.keys() - {"unknown"}:
            fixes[library] += f", and then crop the middle {crop.width}x{crop.height}"
    return fixes


def _padding_sides(expected: Spec) -> Fixes:
    pad = expected.pad
    if not expected.pads:
        return {"unknown": "remove the padding"}
    goal = f"so that it {describe_padding(expected)}"
    fixes = {
        "opencv": f"change the margins of cv2.copyMakeBorder {goal}",
        "pillow": f"change the canvas and the position of Image.paste {goal}",
        "torchvision": f"change the padding of torchvision's pad {goal}",
        "onnx": f"change the pads of the Pad node {goal}",
        "unknown": f"change the padding {goal}",
    }
    if not pad.margins:
        position = 0.5 if pad.sides == "two-sided" else 0
        fixes["dali"] = (
            f'use crop with out_of_bounds_policy="pad" and crop_pos_x = crop_pos_y = {position}, '
            + goal
        )
    return fixes


def _exif(expected: Spec) -> Fixes:
    applies = expected.decode.exif_orientation
    fixes = {
        "dali": f"decode with fn.experimental.decoders.image and adjust_orientation={applies}",
        "torchvision": f"pass apply_exif_orientation={applies} to decode_image",
    }
    if applies:
        return fixes | {
            "opencv": "decode with cv2.IMREAD_COLOR. cv2.IMREAD_UNCHANGED and "
            "cv2.IMREAD_IGNORE_ORIENTATION both ignore the orientation",
            "pillow": "call ImageOps.exif_transpose(image) after Image.open",
            "unknown": "turn each photo upright by its EXIF orientation when you decode it",
        }
    return fixes | {
        "opencv": "decode with cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION",
        "pillow": "remove the call of ImageOps.exif_transpose",
        "unknown": "decode each photo as it is stored, without its EXIF orientation",
    }


def _filter(expected: Spec) -> Fixes:
    """Name the expected filter in each library, or the library to use where one lacks it."""
    wanted = SPEC_FILTERS[expected.resize.filter]
    kernel, antialias = wanted.kernel, wanted.antialias
    if opencv_name := _OPENCV_FILTERS.get((kernel, antialias)):
        native_library, call = "opencv", f"cv2.resize(image, size, interpolation=cv2.{opencv_name})"
    else:
        pillow_name = _PILLOW_FILTERS[kernel, antialias]
        native_library, call = (
            "pillow",
            f"Pillow's image.resize(size, Image.Resampling.{pillow_name})",
        )
    fixes = _for_python_libraries(f"this library has no such filter, so resize with {call}")
    fixes[native_library] = f"resize with {call}"
    for library in ("dali", "onnx"):
        fixes[library] = f"this backend has no such filter, so resize in a Python step with {call}"
    state = "with" if antialias else "without"
    fixes["unknown"] = f"resize with the {kernel} filter {state} antialiasing, as {call} does"
    if name := _TORCHVISION_FILTERS.get(kernel):
        fixes["torchvision"] = (
            f"pass interpolation=InterpolationMode.{name} and antialias={antialias} to resize"
        )
    if name := _DALI_FILTERS.get(kernel):
        fixes["dali"] = f"pass interp_type=types.INTERP_{name} and antialias={antialias} to resize"
        if wanted.reweights:
            fixes["dali"] += (
                ". To match at the edges too, resize the image with a border of zeros, and divide "
                "by a resized image of ones"
            )
    if attributes := _ONNX_FILTERS.get(kernel):
        extra = ", antialias=1, exclude_outside=1" if antialias else ", antialias=0"
        fixes["onnx"] = f"give the Resize node (opset 18) {attributes}{extra}"
    return fixes


def _antialias(expected: Spec) -> Fixes:
    antialias = SPEC_FILTERS[expected.resize.filter].antialias
    return _filter(expected) | {"dali": f"pass antialias={antialias} to resize"}


def _fill(expected: Spec) -> Fixes:
    normalized = numbers_text(expected_fill(expected))
    dali = f"pass fill_values={normalized} to crop_mirror_normalize, which fills after normalising"
    if expected.pad.after_normalize:
        return {"dali": dali, "unknown": f"pad with {normalized} after normalising"}
    rgb = tuple(round(level) for level in expected.fill)
    order = "" if len(set(rgb)) == 1 else ", reversed if the image is BGR at that point"
    levels = numbers_text(np.array(expected.fill))
    return {
        "dali": f"{dali}, or fill_values={levels} to crop",
        "opencv": f"pass value={rgb} to cv2.copyMakeBorder{order}",
        "pillow": f'paste the image onto Image.new("RGB", size, {rgb})',
        "torchvision": f"pass fill={levels} to pad, while the values are from 0 to 255",
        "onnx": f"give the Pad node the constant_value {levels}, before normalising",
        "unknown": f"pad with the RGB colour {rgb} before normalising",
    }


def _border(expected: Spec) -> Fixes:
    border = expected.pad.border
    numpy_mode = {"replicate": "edge", "circular": "wrap"}.get(border, border)
    numpy_fix = f'pad with np.pad and mode="{numpy_mode}"'
    fixes = {
        "dali": f'pad with slice and out_of_bounds_policy="{DALI_BORDERS[border]}"',
        "opencv": f"pass cv2.BORDER_{_OPENCV_BORDERS[border]} to cv2.copyMakeBorder",
        "pillow": numpy_fix,
        "torchvision": f'pass padding_mode="{numpy_mode}" to pad',
        "unknown": f'pad as np.pad does with mode="{numpy_mode}"',
    }
    # torchvision has no circular padding, and ONNX has no symmetric padding.
    if border == "circular":
        fixes["torchvision"] = numpy_fix
    if border != "symmetric":
        fixes["onnx"] = f'give the Pad node mode="{numpy_mode}"'
    return fixes


def _subpixel_scale(expected: Spec) -> Fixes:
    return {
        "dali": "pass subpixel_scale=False to resize",
        "opencv": "give cv2.resize a whole-number size, and use neither fx and fy nor warpAffine",
        "torchvision": "resize to a whole-number size, and not by a scale_factor",
        "onnx": "compute a whole-number size, and give it to Resize as `sizes`, with no `scales` "
        "and no keep_aspect_ratio_policy",
        "unknown": "round the new size first, and scale the image to exactly that size",
    }


def _size_rounding(expected: Spec) -> Fixes:
    rounding = expected.resize.rounding
    rounded = f"rounded {ROUNDING_WORDS[rounding]}"
    return _for_python_libraries(f"compute each side as {_PYTHON_ROUNDINGS[rounding]}") | {
        "dali": f"compute the size from peek_image_shape in FLOAT64, {rounded}, and pass it "
        "to resize",
        "onnx": f"compute the size from Shape in double, {rounded}, and give it to Resize",
        "unknown": f"compute the new size in double precision, {rounded}",
    }


def _odd_padding_side(expected: Spec) -> Fixes:
    at_start = expected.pad.odd_pixel == "start"
    first_margin = "(padding + 1) // 2" if at_start else "padding // 2"
    return {
        "dali": f'pass rounding="{"round" if at_start else "truncate"}" to crop',
        "unknown": f"make the top and left margins {first_margin}, and give the rest to the bottom "
        "and right",
    }


def _crop_offset(expected: Spec) -> Fixes:
    assert expected.crop
    offset = f"(length - crop) / 2, rounded {ROUNDING_WORDS[expected.crop.rounding]}"
    dali = f"crop with slice, at {offset}"
    if expected.crop.rounding == "floor":
        dali = 'pass rounding="truncate" to crop'
    return {"dali": dali, "unknown": f"start the crop at {offset}"}


_FIXES: dict[str, Callable[[Spec], Fixes]] = {
    "channel_order": _channel_order,
    "normalization": _normalization,
    "resize_rule": _resize_rule,
    "padding_sides": _padding_sides,
    "exif": _exif,
    "antialias": _antialias,
    "filter": _filter,
    "fill": _fill,
    "border": _border,
    "subpixel_scale": _subpixel_scale,
    "size_rounding": _size_rounding,
    "odd_padding_side": _odd_padding_side,
    "crop_offset": _crop_offset,
}
