"""The stages in order. `generate` puts settings.json and headers.py beside this file.

Inside, everything is [depth, height, width, channels]: an image has one slice, and a signal one
row. Of the pixels, only the decoder's buffer outlives a request.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import canvas, geometry, resize
from .decode import Decoder, to_gray
from .headers import Refused, UploadLimits

Tensors = dict[str, np.ndarray]


@contextmanager
def _blaming(index: int, count: int) -> Iterator[None]:
    try:
        yield
    except Refused as reason:
        which = f" (image {index} of the request)" if count > 1 else ""
        raise ValueError(f"image refused: {reason}{which}") from None


class Pipeline:
    """Not for several threads at once. A bad request raises ValueError."""

    def __init__(self) -> None:
        text = Path(__file__).with_name("settings.json").read_bytes()
        self._spec = json.loads(text, object_hook=lambda fields: SimpleNamespace(**fields))
        self._limits = UploadLimits(**vars(self._spec.limits))
        self._decoder = Decoder(self._spec)
        self._normalizer = canvas.Normalizer(self._spec)
        self._axes_of = lru_cache(maxsize=256)(partial(geometry.axes_of, self._spec))

    def run_request(self, inputs: Mapping[str, Any], wanted: Collection[str]) -> Tensors:
        results = self.run(inputs, wanted)
        if len(results) == 1:
            return {name: values[None] for name, values in results[0].items()}
        if any(each[name].shape != results[0][name].shape for each in results for name in each):
            raise ValueError("the outputs differ in shape; send one image a request")
        return {name: np.stack([each[name] for each in results]) for name in results[0]}

    def run(
        self, inputs: Mapping[str, Sequence[np.ndarray]], wanted: Collection[str]
    ) -> list[Tensors]:
        samples: list[dict[str, Any]] = [
            dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)
        ]
        if self._spec.input == "encoded":
            for sample in samples:
                sample["image"] = sample["image"].tobytes()
        screened, results = [], []
        for index, sample in enumerate(samples):
            with _blaming(index, len(samples)):
                screened.append(self._screened(sample))
        with _blaming(0, 1):
            self._limits.check_batch(sum(pixels for _, pixels in screened))
        for index, (sample, (header, _)) in enumerate(zip(samples, screened, strict=True)):
            with _blaming(index, len(samples)):
                results.append(self._outputs(sample, header, wanted))
        return results

    def _screened(self, sample: Mapping[str, Any]) -> tuple[Any, int]:
        """A file's header, and how many pixels of a batch's allowance it takes."""
        limits, image, size = self._limits, sample["image"], sample.get("size")
        if size is not None:
            limits.check_size(size.min(), size.max())
        header = limits.screen(image) if self._spec.input == "encoded" else None
        if header:
            width, height = header.width, header.height
        else:
            depth, height, width = [1, 1, *np.shape(image)][-4:-1]
            limits.check_area(width, height, depth)
        limits.check_output(width, height, None if size is None else int(size.max()))
        for name, values in sample.items():
            is_float = isinstance(values, np.ndarray) and values.dtype.kind == "f"
            if is_float and not np.isfinite(values).all():
                raise Refused(f"its {name} holds NaN or infinity; replace those values")
        return header, width * height if header else 0

    def _outputs(self, sample: Mapping[str, Any], header: Any, wanted: Collection[str]) -> Tensors:
        spec, image = self._spec, sample["image"]
        target = tuple(sample["size"].tolist()) if "size" in sample else None
        if header:
            picture, source = self._decoder.decode(image, header, target)
            stack, shape = picture[None], (1, *source)
        else:
            stack = image.reshape((1, 1, *image.shape)[-4:])
            shape = (stack.shape[0], stack.shape[1], stack.shape[2])
        axes = self._axes_of(shape, target)
        self._check_canvas(axes)
        if spec.input == "clip":
            stack = stack[geometry.chosen_frames(spec, len(stack))]
        if spec.color == "gray":
            stack = to_gray(stack, spec.gray_formula)
        if spec.decode.gray:
            stack = to_gray(stack, spec.decode.gray).repeat(3, axis=3)
        content = resize.visible_part(spec, stack, axes)

        fill = sample["fill"].tolist() if "fill" in sample else spec.fill
        outputs = {}
        for name in wanted:
            if name == "pixels":
                outputs[name] = self._normalizer.tensor(content, axes, fill)
            elif name == "levels":
                outputs[name] = self._normalizer.levels(content, axes, fill)
            else:
                outputs[name] = self._fact(name, axes)
        return outputs

    def _check_canvas(self, axes: geometry.Axes) -> None:
        """For what a header cannot foretell: many frames, or many channels."""
        limit, spec = self._limits.max_output_pixels, self._spec
        pixels = axes.depth.canvas * axes.height.canvas * axes.width.canvas
        unforeseen = not spec.fixed_extent and (spec.axes != 2 or spec.channels > 3)
        if unforeseen and pixels * max(spec.channels / 3, 1) > limit:
            raise Refused(
                f"its output would be over the limit of {limit / 1e6:g} megapixels, of three "
                "channels each; send less at once, or raise limits.output_megapixels"
            )

    def _fact(self, name: str, axes: geometry.Axes) -> np.ndarray:
        declared, (_, rows, columns) = getattr(self._spec.outputs, name), axes
        values: Any
        if name == "geometry":
            in_plane = [value for pair in zip(rows, columns, strict=True) for value in pair]
            values = [*in_plane, *axes.depth][: declared.dims[0]]
        elif name == "pixel_mask" and not self._spec.pads and -1 not in declared.dims:
            values = np.ones(declared.dims)
        elif name in ("mask", "pixel_mask"):
            values = canvas.mask(axes, self._spec.axes)
        else:
            values = {
                "orig_target_sizes": (columns.source, rows.source),
                "scale_factor": (rows.resized / rows.source, columns.resized / columns.source),
                "im_shape": (rows.resized, columns.resized),
            }[name]
        return np.asarray(values, declared.dtype)
