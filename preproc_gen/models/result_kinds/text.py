"""Lines of text, each with its score and its corners."""

from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from preproc_gen.client import Text
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.job import Job
from preproc_gen.inference.output.coco import rounded
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.models.result_kinds.kind import Agreement, AnswerKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.operation import Tensors
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

if TYPE_CHECKING:
    from PIL.Image import Image


class Lines(AnswerKind[Text]):
    name = "text"
    draws = in_regions = True
    keys = ("labels", "softmax", "score_threshold")

    def settled(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        own = file.metadata.get("character")
        labels = network.labels or (
            tuple(own.strip("\n").split("\n")) if isinstance(own, str) else ()
        )
        if not labels:
            raise InputError(
                f"{file.path.name} holds no dictionary. Give its characters with --labels, or as "
                "model.labels: a file with one on each line."
            )
        count = decoder.class_count(decoder.roles(network.outputs) or {})
        if count and count - len(labels) not in (1, 2):
            raise InputError(
                f"The dictionary has {len(labels)} characters, but {file.path.name} scores "
                f"{count} classes. It must have one for each, less the blank and perhaps a space."
            )
        return {"labels": labels}, []

    def outputs(self, network: Network) -> list[Signature]:
        return [
            Signature(tensors.TEXTS, "object", (-1,)),
            Signature(tensors.SCORES, "float32", (-1,)),
            Signature(tensors.CORNERS, "float32", (-1, 4, 2)),
            Signature(tensors.COUNT, "int32", (1,)),
        ]

    def agreement(
        self, expected: Tensors, actual: Tensors, floor: float, leeway: float
    ) -> Agreement:
        ours, theirs = (b"".join(each[tensors.TEXTS]).decode() for each in (expected, actual))
        best = max(each[tensors.SCORES].max(initial=0) for each in (expected, actual))
        # What a recogniser is unsure of changes with the faintest change in the pixels.
        same = ours == theirs or best < 0.5 + 4 * leeway
        same = same or SequenceMatcher(None, ours, theirs).ratio() >= 1 - 2 * leeway
        return Agreement(int(same), int(not same))

    def job(self, served: ServedPipeline, options: Mapping[str, float | None]) -> Job[Text]:
        return served.reading()

    def as_json(self, result: Text) -> dict[str, object]:
        scores, corners = rounded(result.scores, 5), rounded(result.corners)
        return {"texts": result.texts, "scores": scores, "corners": corners}

    def as_text(self, result: Text) -> list[str]:
        return result.texts

    def draw(self, rgb: np.ndarray, result: Text, font: Path) -> "Image":
        from preproc_gen.inference.output.boxes import draw_text

        return draw_text(rgb, result, font)
