"""A class or a depth for each pixel of the source image."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from preproc_gen.client import ClassMap, DepthMap
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.job import Job
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.models.result_kinds.kind import Agreement, AnswerKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.operation import Tensors
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

if TYPE_CHECKING:
    from PIL.Image import Image


class Segments(AnswerKind[ClassMap]):
    name = "segments"
    draws = names_classes = bulky = True
    saves = "each"
    keys = ("softmax", "multi_label", "channels_last")

    def settled(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        note = (
            "Each class has its own chance. A pixel gets the likeliest if that is over a half, and "
            "otherwise -1. Where classes overlap, the others are left out."
        )
        return {}, [note] if network.multi_label else []

    def outputs(self, network: Network) -> list[Signature]:
        return [Signature(tensors.CLASS_MAP, "int16", (-1, -1))]

    def agreement(
        self, expected: Tensors, actual: Tensors, floor: float, leeway: float
    ) -> Agreement:
        ours, theirs = expected[tensors.CLASS_MAP], actual[tensors.CLASS_MAP]
        same = ours.shape == theirs.shape and bool(np.mean(ours != theirs) <= leeway)
        return Agreement(int(same), int(not same))

    def job(self, served: ServedPipeline, options: Mapping[str, float | None]) -> Job[ClassMap]:
        return served.segmenting()

    def as_json(self, result: ClassMap) -> dict[str, object]:
        height, width = result.classes.shape
        numbers, counts = _largest_first(result)
        line = {"width": width, "height": height, "classes": numbers, "pixels": counts}
        return line | {"labels": [result.labels[number] for number in numbers]}

    def as_text(self, result: ClassMap) -> list[str]:
        areas = zip(*_largest_first(result), strict=True)
        return [
            f"{result.labels[each]} {count / result.classes.size:.0%}" for each, count in areas
        ][:8]

    def array(self, result: ClassMap) -> np.ndarray:
        return result.classes

    def draw(self, rgb: np.ndarray, result: ClassMap, font: Path) -> "Image":
        from preproc_gen.inference.output.maps import draw_classes

        return draw_classes(
            rgb, result, [each for each in _largest_first(result)[0] if each >= 0], font
        )


def _largest_first(result: ClassMap) -> tuple[list[int], list[int]]:
    numbers, counts = np.unique(result.classes, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return numbers[order].tolist(), counts[order].tolist()


class Depths(AnswerKind[DepthMap]):
    name = "depth"
    draws = bulky = True
    saves = "each"
    keys = ("channels_last",)

    def outputs(self, network: Network) -> list[Signature]:
        return [Signature(tensors.DEPTH_MAP, "float32", (-1, -1))]

    def agreement(
        self, expected: Tensors, actual: Tensors, floor: float, leeway: float
    ) -> Agreement:
        return Agreement.of(expected[tensors.DEPTH_MAP], actual[tensors.DEPTH_MAP], leeway)

    def job(self, served: ServedPipeline, options: Mapping[str, float | None]) -> Job[DepthMap]:
        return served.measuring_depth()

    def as_json(self, result: DepthMap) -> dict[str, object]:
        (height, width), values = result.values.shape, result.values
        return {
            "width": width,
            "height": height,
            "min": float(values.min()),
            "max": float(values.max()),
        }

    def as_text(self, result: DepthMap) -> list[str]:
        return [f"from {result.values.min():.4g} to {result.values.max():.4g}"]

    def array(self, result: DepthMap) -> np.ndarray:
        return result.values

    def draw(self, rgb: np.ndarray, result: DepthMap, font: Path) -> "Image":
        from preproc_gen.inference.output.maps import draw_depth

        return draw_depth(rgb, result.values, font)
