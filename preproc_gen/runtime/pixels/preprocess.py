"""Files or arrays in, the network's input out.

Inside, everything is [depth, height, width, channels]: an image has one slice, and a signal one
row. Of the pixels, only the decoder's buffer outlives a request.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..headers import Header
from ..operation import Host, Run, Tensors
from ..refusals import BadRequest, Refused, blaming
from . import canvas, geometry, resize
from .decode import Decoder, to_gray
from .settings import Settings


@dataclass(frozen=True)
class Preprocess:
    settings: Settings

    def open(self, host: Host) -> Run:
        if host.owns_process:
            # The instances already fill the cores.
            cv2.setNumThreads(1)
        return Preprocessor(self.settings).run


def stacked(results: Sequence[Tensors]) -> Tensors:
    if len(results) == 1:
        return {name: values[None] for name, values in results[0].items()}
    if any(each[name].shape != results[0][name].shape for each in results for name in each):
        raise BadRequest("the outputs differ in shape; send one image a request")
    return {name: np.stack([each[name] for each in results]) for name in results[0]}


class Preprocessor:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._limits = settings, settings.limits
        self._decoder = Decoder(settings)
        self._normalizer = canvas.Normalizer(settings)
        self._axes_of = lru_cache(maxsize=256)(partial(geometry.axes_of, settings))

    def run(self, inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
        samples = [
            dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)
        ]
        headers, results = [], []
        for index, sample in enumerate(samples):
            with blaming(index, len(samples)):
                headers.append(self.screened(sample))
        with blaming():
            self._limits.check_batch(sum(each.width * each.height for each in headers if each))
        for index, (sample, header) in enumerate(zip(samples, headers, strict=True)):
            with blaming(index, len(samples)):
                results.append(self.outputs(sample, header, wanted))
        return stacked(results)

    def screened(self, sample: Tensors) -> Header | None:
        """A file's header. Raises Refused."""
        limits, image, size = self._limits, sample["image"], sample.get("size")
        if size is not None:
            limits.check_size(size.min(), size.max())
        header = limits.screen(image.data) if image.ndim == 1 else None
        if header:
            width, height = header.width, header.height
        else:
            depth, height, width = [1, 1, *image.shape][-4:-1]
            limits.check_area(width, height, depth)
        limits.check_output(width, height, None if size is None else int(size.max()))
        for name, values in sample.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise Refused(f"its {name} holds NaN or infinity; replace those values")
        return header

    def outputs(self, sample: Tensors, header: Header | None, wanted: Collection[str]) -> Tensors:
        """Of one sample that has been screened. Raises Refused."""
        settings, image = self._settings, sample["image"]
        target = tuple(sample["size"].tolist()) if "size" in sample else None
        if header:
            picture, source = self._decoder.decode(image.tobytes(), header, target)
            stack, shape = picture[None], (1, *source)
        else:
            stack = image.reshape((1, 1, *image.shape)[-4:])
            shape = (stack.shape[0], stack.shape[1], stack.shape[2])
        axes = self._axes_of(shape, target)
        self._check_canvas(axes)
        if settings.input == "clip":
            stack = stack[geometry.chosen_frames(settings, len(stack))]
        if settings.color == "gray":
            stack = to_gray(stack, settings.gray_formula)
        if settings.gray:
            stack = to_gray(stack, settings.gray).repeat(3, axis=3)
        content = resize.visible_part(settings, stack, axes)

        fill = sample["fill"].tolist() if "fill" in sample else settings.fill
        outputs = {}
        for name in wanted:
            if name == "pixels":
                outputs[name] = self._normalizer.tensor(content, axes, fill)
            elif name == "levels":
                outputs[name] = self._normalizer.canvas(content, axes, fill)
            else:
                outputs[name] = self._fact(name, axes)
        return outputs

    def _check_canvas(self, axes: geometry.Axes) -> None:
        """For what a header cannot foretell: many frames, or many channels."""
        limit, settings = self._limits.max_output_pixels, self._settings
        pixels = axes.depth.canvas * axes.height.canvas * axes.width.canvas
        unforeseen = not settings.fixed_extent and (settings.axes != 2 or settings.channels > 3)
        if unforeseen and pixels * max(settings.channels / 3, 1) > limit:
            raise Refused(
                f"its output would be over the limit of {limit / 1e6:g} megapixels, of three "
                "channels each; send less at once, or raise limits.output_megapixels"
            )

    def _fact(self, name: str, axes: geometry.Axes) -> np.ndarray:
        declared, (_, rows, columns) = self._settings.outputs[name], axes
        values: ArrayLike
        if name == "geometry":
            in_plane = [value for pair in zip(rows, columns, strict=True) for value in pair]
            values = [*in_plane, *axes.depth][: declared.dims[0]]
        elif name == "pixel_mask" and not self._settings.pads and -1 not in declared.dims:
            values = np.ones(declared.dims)
        elif name in ("mask", "pixel_mask"):
            values = canvas.mask(axes, self._settings.axes)
        else:
            values = {
                "orig_target_sizes": (columns.source, rows.source),
                "scale_factor": (rows.resized / rows.source, columns.resized / columns.source),
                "im_shape": (rows.resized, columns.resized),
            }[name]
        return np.asarray(values, declared.dtype)
