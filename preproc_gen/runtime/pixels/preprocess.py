"""This module turns a request's files or arrays into the network's input.

Inside the engine, every input is a stack [depth, height, width, channels]. An image has a depth of
1, and a signal has a height of 1 too.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..headers import Header
from ..operation import Host, Run, Tensors
from ..refusals import BadRequest, Refused, reporting_refusal
from ..screening import check_image
from . import canvas, geometry, resize, square
from .decode import Decoder, to_gray
from .settings import Settings


@dataclass(frozen=True)
class Preprocess:
    """Defines the Python engine as an operation that a step can store and open."""

    settings: Settings

    def open(self, host: Host) -> Run:
        """Return the function that preprocesses one request."""
        if host.owns_process:
            # Triton's instances of this step already fill the cores.
            cv2.setNumThreads(1)
        return Preprocessor(self.settings).run


def stack_results(results: Sequence[Tensors]) -> Tensors:
    """Return the outputs of several images as one batch. Raise BadRequest if shapes differ."""
    first = results[0]
    if len(results) == 1:
        return {name: values[None] for name, values in first.items()}
    if any(result[name].shape != first[name].shape for result in results for name in first):
        raise BadRequest(
            "the outputs differ in shape, so they cannot share a response; send one image a request"
        )
    return {name: np.stack([result[name] for result in results]) for name in first}


class Preprocessor:
    """Preprocesses requests, for one thread at a time."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._limits = settings, settings.limits
        self._decoder = Decoder(settings)
        self._normalizer = canvas.Normalizer(settings)
        self._compute_axes = lru_cache(maxsize=256)(partial(geometry.compute_axes, settings))

    def run(self, inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
        """Return the wanted outputs for a whole request, or raise BadRequest."""
        # A sample is one image and its options, which are one row of each input.
        samples = [
            dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)
        ]
        headers, results = [], []
        for index, sample in enumerate(samples):
            with reporting_refusal(index, len(samples)):
                headers.append(self.check(sample))
        with reporting_refusal():
            file_pixels = sum(header.width * header.height for header in headers if header)
            self._limits.check_batch(file_pixels)
        for index, (sample, header) in enumerate(zip(samples, headers, strict=True)):
            with reporting_refusal(index, len(samples)):
                results.append(self.process(sample, header, wanted))
        return stack_results(results)

    def check(self, sample: Tensors) -> Header | None:
        """Check one image and its options, or raise Refused. Return a file's header, or None."""
        header = check_image(self._limits, sample["image"], sample.get("size"))
        for name, values in sample.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise Refused(f"its {name} holds NaN or infinity; replace those values")
        return header

    def process(self, sample: Tensors, header: Header | None, wanted: Collection[str]) -> Tensors:
        """Return the wanted outputs for one image that has passed `check`. May raise Refused."""
        settings, image = self._settings, sample["image"]
        target = tuple(sample["size"].tolist()) if "size" in sample else None
        fill = sample["fill"].tolist() if "fill" in sample else settings.fill
        if header:
            # Under decode.reduced, `size` is larger than the decoded pixels.
            pixels, size = self._decoder.decode(image.tobytes(), header, target)
            stack = pixels[None]
        else:
            # An image lacks the depth axis, and a signal lacks the height too. Each becomes 1.
            stack = image.reshape((1, 1, *image.shape)[-4:])
            size = (stack.shape[1], stack.shape[2])
        shape = (len(stack), *size)
        stack = self._choose_frames_and_colours(stack)
        if settings.pad.to_square:
            stack = square.pad_to_square(settings, stack[0], fill)[None]
            shape = (1, stack.shape[1], stack.shape[2])
        axes = self._compute_axes(shape, target)
        self._check_canvas(axes)
        content = resize.visible_part(settings, stack, axes)

        outputs = {}
        for name in wanted:
            if name == "pixels":
                outputs[name] = self._normalizer.tensor(content, axes, fill)
            elif name == "levels":
                outputs[name] = self._normalizer.canvas(content, axes, fill)
            else:
                values = self._geometry_output(name, size, axes)
                outputs[name] = np.asarray(values, settings.outputs[name].dtype)
        return outputs

    def _choose_frames_and_colours(self, stack: np.ndarray) -> np.ndarray:
        settings = self._settings
        if settings.input == "clip":
            stack = stack[geometry.chosen_frames(settings, len(stack))]
        if settings.color == "gray":
            stack = to_gray(stack, settings.gray_formula)
        if settings.gray:
            stack = to_gray(stack, settings.gray).repeat(3, axis=3)
        return stack

    def _check_canvas(self, axes: geometry.Axes) -> None:
        """Refuse an output that has too many frames or channels, which `check` does not count."""
        limit, settings = self._limits.max_output_pixels, self._settings
        if settings.fixed_extent or (settings.axes == 2 and settings.channels <= 3):
            return
        pixels = axes.depth.canvas * axes.height.canvas * axes.width.canvas
        if pixels * max(settings.channels / 3, 1) > limit:
            raise Refused(
                f"its output would be over the limit of {limit / 1e6:g} megapixels, of three "
                "channels each; send less at once, or raise limits.output_megapixels"
            )

    def _geometry_output(self, name: str, size: Sequence[int], axes: geometry.Axes) -> ArrayLike:
        """Return an output that follows from the geometry alone, such as a mask or a scale."""
        settings = self._settings
        depth, rows, columns = axes
        dims = settings.outputs[name].dims
        if name == "geometry" and settings.pad.to_square:
            return square.geometry_of_source(settings, size, axes)
        if name == "geometry":
            # These are the source's size, the resized size, the offset and the canvas's size, each
            # as a height and a width.
            in_plane = [value for pair in zip(rows, columns, strict=True) for value in pair]
            return [*in_plane, *depth] if settings.axes == 3 else in_plane
        if name == "pixel_mask" and not settings.pads and -1 not in dims:
            # Some exported networks take a small mask of a fixed size. Without padding, a mask of
            # any size is all ones.
            return np.ones(dims)
        if name in ("mask", "pixel_mask"):
            return canvas.content_mask(axes, settings.axes)
        # The rest are the inputs that RT-DETR and PaddleDetection's networks take beside the image.
        if name == "orig_target_sizes":
            return columns.source, rows.source
        if name == "scale_factor":
            return rows.resized / rows.source, columns.resized / columns.source
        assert name == "im_shape"
        return rows.resized, columns.resized
