"""This module makes `verify`'s built-in inputs, at the sizes where preprocessing goes wrong."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from preproc_gen.reference.samples import sample, usual_depth
from preproc_gen.reference.scene import scene
from preproc_gen.runtime.refusals import Refused
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

_JPEG_SIZE, _SMALL_SIZE = (600, 803), (96, 131)
_CAMERA_SIZE = (3024, 4032)
_MAX_ARRAY_VALUES = 10_000_000
# How many images of an ordinary size, and how many large ones, `long_run` returns.
_ORDINARY_IN_A_RUN, _LARGE_IN_A_RUN = 32, 6
_EXIF_ORIENTATION_TAG = 0x0112
# The EXIF orientations of an upright photo, and of one that a viewer must turn clockwise.
_UPRIGHT, _TURNED = 1, 6


@dataclass(frozen=True)
class Case:
    """Holds one input to check, and the options to send with it."""

    name: str
    file: bytes | Path | np.ndarray
    # The request's own fill and size, if they differ from the spec's.
    fill: tuple[int, ...] | None = None
    size: tuple[int, int] | None = None
    # Whether it shows shapes that a network might detect. Noise shows none.
    is_scene: bool = False

    def spec(self, base: Spec) -> Spec:
        """Return the pipeline's spec with this case's fill and size."""
        height, width = self.size or (base.resize.height, base.resize.width)
        sized = base.changed("resize", height=height, width=width)
        return sized.changed("pad", fill=self.fill or base.pad.fill)


def _odd(length: int) -> int:
    """Round an even length up to the next odd one, so that its padding cannot be split evenly."""
    return length if length % 2 else length + 1


def _noise(spec: Spec, height: int, width: int, depth: int = 1) -> bytes | np.ndarray:
    """Return a PNG or an array of noise, which shows the smallest shift or change of filter."""
    pixels = np.random.default_rng([height, width]).integers(0, 256, (height, width, 3), np.uint8)
    if not spec.takes_photos:
        return sample(spec, pixels, depth)
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG", compress_level=0)
    return png.getvalue()


def _jpeg(orientation: int, size: tuple[int, int] = _JPEG_SIZE) -> bytes:
    """Return a JPEG of the synthetic scene, with this EXIF orientation."""
    exif, jpeg = Image.Exif(), io.BytesIO()
    exif[_EXIF_ORIENTATION_TAG] = orientation
    Image.fromarray(scene(*size)).save(jpeg, "JPEG", quality=90, exif=exif)
    return jpeg.getvalue()


def _kinds_of_file() -> Iterator[Case]:
    """Yield files that each take their own path through a GPU's decoder."""
    picture = Image.fromarray(scene(*_SMALL_SIZE))
    kinds: dict[str, tuple[Image.Image, str, dict[str, Any]]] = {
        **{
            f"PNG, {bits}-bit palette": (picture.quantize(2**bits), "PNG", {"bits": bits})
            for bits in (1, 2, 4)
        },
        "JPEG, grey": (picture.convert("L"), "JPEG", {}),
        "JPEG, progressive 4:2:2": (picture, "JPEG", {"progressive": True, "subsampling": 1}),
    }
    for name, (image, kind, options) in kinds.items():
        file = io.BytesIO()
        image.save(file, kind, **options)
        yield Case(name, file.getvalue())


def _decode_setting_cases(spec: Spec) -> Iterator[Case]:
    """Yield a file for `decode.alpha` and one for `decode.bits`, where the spec sets them."""
    generator = np.random.default_rng(0)
    if spec.decode.alpha not in (None, "refuse"):
        rgba = generator.integers(0, 256, (*_SMALL_SIZE, 4), np.uint8)
        yield Case("PNG, transparent", cv2.imencode(".png", rgba)[1].tobytes())
    if bits := spec.decode.bits:
        rgb = generator.integers(0, 2**bits, (*_SMALL_SIZE, 3), np.uint16)
        yield Case(f"PNG, {bits} bits in 16", cv2.imencode(".png", rgb)[1].tobytes())


def _is_allowed(spec: Spec, size: tuple[int, int], depth: int = 1) -> bool:
    """Return whether an input of this size is within the pipeline's and the reference's limits."""
    limits, (height, width) = upload_limits(spec), size
    try:
        limits.check_area(width, 1 if spec.axes == 1 else height, depth)
        limits.check_output(width, height)
        # This is the length of an uncompressed PNG, with its overhead.
        limits.check_length(height * (3 * width + 1) * 101 // 100 + 100)
    except Refused:
        return False
    if spec.input == "signal":
        return width <= spec.resize.width or spec.canvas[1] == -1 or spec.resize.mode == "stretch"
    # The reference holds every value in float64, several times over.
    return spec.takes_photos or height * width * depth * spec.source_channels <= _MAX_ARRAY_VALUES


def long_run(spec: Spec) -> list[bytes | np.ndarray]:
    """Return different files of nearly one size, to send to one pipeline in turn.

    A wrongly reused buffer shows when an image is a little larger than the one before.
    """
    if not spec.takes_photos:
        return _long_run_of_arrays(spec)
    generator = np.random.default_rng(0)
    files: list[bytes | np.ndarray] = []
    large = (1080, 1920) if spec.resize.mode == "none" else _CAMERA_SIZE
    for (height, width), count in (((400, 600), _ORDINARY_IN_A_RUN), (large, _LARGE_IN_A_RUN)):
        # Halve the size until the largest image of the run is within the pipeline's limits.
        while height > 16 and not _is_allowed(spec, (height * 9 // 8, width * 9 // 8)):
            height, width = height // 2, width // 2
        for index in range(count):
            # Most images are a little larger than the last, and cover more of the canvas.
            growth = 1 + (index % 8 + generator.uniform(0, 1.2)) / 80
            size = (round(height * growth), round(width * growth**0.3))
            if _is_allowed(spec, size):
                patches = generator.integers(0, 256, (24, 32, 3), np.uint8)
                is_png = index % 4 == 3 and count == _ORDINARY_IN_A_RUN
                kind = ".png" if is_png else ".jpg"
                files.append(cv2.imencode(kind, cv2.resize(patches, size[::-1]))[1].tobytes())
    return files


def _long_run_of_arrays(spec: Spec) -> list[bytes | np.ndarray]:
    """Return the long run for a pipeline that takes arrays, such as volumes or signals."""
    generator = np.random.default_rng(0)
    arrays: list[bytes | np.ndarray] = []
    width = min(60, spec.resize.width * 3 // 4 + 1) if spec.axes == 1 else 60
    for index in range(_ORDINARY_IN_A_RUN if spec.axes < 3 else 10):
        size = (40 + index % 8, width + index % 3)
        depth = 2 + index % 3 if spec.axes == 3 else 1
        if _is_allowed(spec, size, depth):
            arrays.append(sample(spec, generator.integers(0, 256, (*size, 3), np.uint8), depth))
    return arrays


def _stack_cases(spec: Spec) -> Iterator[Case]:
    """Yield the cases for a clip, a volume or a signal."""
    height, width = min(spec.resize.height, 256), min(spec.resize.width, 256)
    depth = usual_depth(spec)
    shapes = {
        "one value": (1, 1, 1),
        "odd padding": (_odd(2 * depth // 3), _odd(2 * height // 3), width),
        "odd padding, narrow": (depth, height, _odd(2 * width // 3)),
        "padding wider than the input": (2, 5, 3),
        "one short of the depth": (max(depth - 1, 1), 37, 50),
        "one past the depth": (depth + 1, 50, 37),
        "long": (3 * depth + 2, 31, 45),
        "fractional size": (3, height * 4 // 3 + 1, width * 7 // 5 + 2),
    }
    if spec.axes == 1:
        target_length = spec.resize.width
        lengths = {
            "one value": 1,
            "two values": 2,
            "odd padding": max(target_length - 3, 1),
            "the whole length": target_length,
            "longer": target_length * 7 // 5 + 2,
        }
        shapes = {name: (1, 1, length) for name, length in lengths.items()}
    for name, (count, rows, columns) in shapes.items():
        if _is_allowed(spec, (rows, columns), count):
            yield Case(name, _noise(spec, rows, columns, count))


def _staged_cases(spec: Spec) -> Iterator[Case]:
    """Yield a photo of several tiles and a page of text, for the pipelines that need them."""
    if spec.tiles:
        size = (spec.tiles.size * 5 // 4 + 1, spec.tiles.size * 2 + 3)
        if _is_allowed(spec, size):
            yield Case("JPEG, in tiles", _jpeg(_TURNED, size[::-1]), is_scene=True)
    if spec.decoder in ("db", "ctc") and _is_allowed(spec, _JPEG_SIZE):
        page = np.full((*_JPEG_SIZE, 3), 245, np.uint8)
        for row, words in enumerate(["Right, or refused", "0123456789"]):
            cv2.putText(
                page, words, (40, 90 + 90 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (0,) * 3, 3
            )
        if spec.decoder == "db":
            # An upside-down copy of the lines exercises a direction model too.
            yield Case("text", np.minimum(page, page[::-1, ::-1]), is_scene=True)
        else:
            yield Case("text", page[40:110, :500], is_scene=True)


def _image_cases(spec: Spec) -> Iterator[Case]:
    """Yield the cases for a pipeline that takes two-dimensional images."""
    height, width = min(spec.resize.height, 2048), min(spec.resize.width, 2048)
    # Covering the target with a very thin image, or squaring one, makes the reference huge.
    covers_target = spec.resize.mode == "not_smaller" and not spec.resize.max_size
    thin = (12, 400) if covers_target or spec.pad.to_square else (2, 3000)
    sizes = {
        "odd padding": (_odd(2 * height // 3), width),
        "odd padding, tall": (height, _odd(2 * width // 3)),
        # These images are halved, so the odd side ends in exactly .5 and tests the rounding.
        "tie, down to even": (height * 9 // 32 * 4 + 1, 2 * width),
        "tie, up to even": (2 * height, width * 9 // 32 * 4 + 3),
        "fractional size": (768, 1366),
        "one pixel": (1, 1),
        "very wide": thin,
        "very tall": thin[::-1],
        "upscaling": (37, 50),
        "full HD": (1080, 1920),
        "4K": (2160, 3840),
    }
    for name, size in sizes.items():
        if _is_allowed(spec, size):
            yield Case(name, _noise(spec, *size))
    if not spec.takes_photos:
        return
    if _is_allowed(spec, _JPEG_SIZE):
        yield Case("JPEG", _jpeg(_UPRIGHT), is_scene=True)
        yield Case("JPEG, EXIF rotated", _jpeg(_TURNED), is_scene=True)
    yield from _staged_cases(spec)
    if _is_allowed(spec, _SMALL_SIZE):
        yield from _decode_setting_cases(spec)
    if (spec.serving.device, spec.input) == ("gpu", "encoded") and _is_allowed(spec, _SMALL_SIZE):
        yield from _kinds_of_file()
    if spec.decode.reduced and _is_allowed(spec, _CAMERA_SIZE):
        yield Case("JPEG, reduced", _jpeg(_TURNED, _CAMERA_SIZE), is_scene=True)


def built_in_cases(spec: Spec) -> Iterator[Case]:
    """Yield every built-in case that applies to the spec and fits within its limits."""
    if spec.axes == 2:
        yield from _image_cases(spec)
    else:
        yield from _stack_cases(spec)
    height, width = min(spec.resize.height, 2048), min(spec.resize.width, 2048)
    small = (37, min(50, width) if spec.axes == 1 else 50)
    depth = 3 if spec.axes == 3 else 1
    if not _is_allowed(spec, small, depth):
        return
    if not spec.takes_photos:
        yield Case("scene", sample(spec, scene(*small), depth), is_scene=True)
    if "fill" in spec.per_request:
        fill = tuple(np.resize([3, 140, 251], spec.tensor_channels).tolist())
        yield Case("requested fill", _noise(spec, *small, depth), fill=fill)
    if "size" in spec.per_request:
        size = (height // 2 + 1, width // 3 + 1)
        yield Case("requested size", _noise(spec, *small, depth), size=size)
