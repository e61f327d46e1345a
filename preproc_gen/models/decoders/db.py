"""This module recognises PaddleOCR's text detector, which scores each pixel as text or not."""

from collections.abc import Sequence
from typing import ClassVar

from preproc_gen.models.recognition.boxes import BoxDecoder
from preproc_gen.models.recognition.decoder import Evidence, Roles, with_rank
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities
from preproc_gen.runtime.postprocessors.db import DbLayout
from preproc_gen.spec.network import Port


class Db(BoxDecoder):
    """Recognises a DB (differentiable binarization) map, which becomes a rotated box per line."""

    selects_own_boxes = True
    needs_opencv = True
    defaults: ClassVar = {"score_threshold": 0.5, "max_detections": 10_000, "labels": ("text",)}

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the only map with one channel, or None if there is not exactly one."""
        maps = [port for port in with_rank(outputs, 4, "float") if port.shape[1] in (1, -1)]
        return {"map": maps[0]} if len(maps) == 1 else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the preset names this decoder, since a segmenter has the same shape."""
        return "db" in evidence.family

    def shape_problem(self, roles: Roles, evidence: Evidence) -> str | None:
        """Return a reason if the map is not as large as the network's input."""
        sides = roles["map"].shape[2:]
        if -1 in (*sides, *evidence.canvas) or sides == evidence.canvas:
            return None
        return "its map is not the size of the network's input"

    def value_problem(self, outputs: Outputs) -> str | None:
        """Return a reason if the map's values are not probabilities."""
        return None if are_probabilities(outputs["map"]) else "its values do not lie from 0 to 1"

    def class_count(self, roles: Roles) -> int:
        """Return 1, because every box is text."""
        return 1

    def layout(self, roles: Roles) -> DbLayout:
        """Return the layout that finds the lines in the map."""
        return DbLayout()
