"""PaddleOCR's detector: each pixel's chance to be text, as a rotated box for each line."""

from collections.abc import Sequence
from typing import ClassVar

from preproc_gen.models.recognition.boxes import BoxDecoder
from preproc_gen.models.recognition.decoder import Evidence, Roles, with_rank
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities
from preproc_gen.runtime.postprocessors.db import DbLayout
from preproc_gen.spec.network import Port


class Db(BoxDecoder):
    model_selects = True
    needs_opencv = True
    defaults: ClassVar = {"score_threshold": 0.5, "max_detections": 10_000, "labels": ("text",)}

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        maps = [port for port in with_rank(outputs, 4, "float") if port.shape[1] in (1, -1)]
        return {"map": maps[0]} if len(maps) == 1 else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return "db" in evidence.family

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        sides = roles["map"].shape[2:]
        fits = -1 in (*sides, *evidence.canvas) or sides == evidence.canvas
        return None if fits else "its map is not of the canvas's size"

    def contradiction(self, outputs: Outputs) -> str | None:
        return None if are_probabilities(outputs["map"]) else "its values do not lie from 0 to 1"

    def class_count(self, roles: Roles) -> int:
        return 1

    def layout(self, roles: Roles) -> DbLayout:
        return DbLayout()


DECODER = Db()
