"""What Ultralytics' layouts share, and what the metadata of its exports says of them."""

from collections.abc import Sequence

import numpy as np

from preproc_gen.models.network_file import Metadata
from preproc_gen.models.recognition.boxes import (
    fits_grid,
    only_table,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles, with_rank
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities
from preproc_gen.runtime.postprocessors.table import CENTRED, CORNERS, Table
from preproc_gen.spec.network import Port

_MOST_SELECTED = 1000


def is_rtdetr(metadata: Metadata) -> bool:
    # Exports from before `head` was recorded name the model in their description.
    described = f"{metadata.get('head')} {metadata.get('description')}".lower()
    return "rtdetr" in described.replace("-", "")


def _selects_its_boxes(evidence: Evidence) -> bool:
    metadata = evidence.ultralytics
    if metadata.get("end2end") or metadata.get("args", {}).get("nms"):
        return True
    # Older exports do not record an end-to-end head; their shape has to tell.
    return "end2end" not in metadata and evidence.outputs[0].shape[-1] == 6


class Yolo(TableDecoder):
    """A table and, for masks, the prototypes. `extra` is the word for what follows the scores."""

    def __init__(self, task: str, extra: str | None = None, selected: bool = False) -> None:
        box = CORNERS if selected and extra != "angle" else CENTRED
        words = [*box, *(("score", "class") if selected else ("classes",)), *filter(None, [extra])]
        columns = {"predictions": words}
        if extra == "coefficients":
            columns["prototypes"] = ["prototypes"]
        super().__init__(Table(columns, nms=not selected, transposed=not selected))
        self.task = task

    def _sizes(self, table: Port) -> tuple[int, int]:
        """The numbers of candidates and of values."""
        _, first, last = table.shape
        return (first, last) if self.model_selects else (last, first)

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        table, maps = only_table(outputs), with_rank(outputs, 4)
        if table is None or (self.extra == "masks" and len(maps) != 1):
            return None
        candidates, values = self._sizes(table)
        if self.model_selects:
            fits = values == -1 or (values > 6 if self.extra else values == 6)
        else:
            fits = -1 in (values, candidates) or 4 + bool(self.extra) < values < candidates
        roles: Roles = {"predictions": table} | (
            {"prototypes": maps[0]} if self.extra == "masks" else {}
        )
        return roles if fits else None

    def is_named_by(self, evidence: Evidence) -> bool:
        return (
            not is_rtdetr(evidence.ultralytics)
            and _selects_its_boxes(evidence) == self.model_selects
        )

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        candidates, values = self._sizes(roles["predictions"])
        if self.model_selects:
            return values != -1 and candidates <= _MOST_SELECTED
        return fits_grid(candidates, values, evidence.canvas)

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        if self.extra == "masks" and evidence.crops:
            return "masks cannot be mapped back through a crop"
        return None

    def measured(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        if self.extra != "keypoints":
            return {}
        if "kpt_shape" in evidence.ultralytics or not samples:
            return {"keypoints": tuple(evidence.ultralytics.get("kpt_shape", ())) or None}
        tables = [each["predictions"] for each in samples]
        columns = np.vstack(tables).T[6:] if self.model_selects else np.hstack(tables)[4:]
        probabilities = [are_probabilities(column) for column in columns]
        if all(probabilities):
            return {}
        # The points begin at the first column that is no score.
        points = probabilities[0 if self.model_selects else probabilities.index(False) :]
        for point in ([False, False, True], [False, False]):
            if points == point * (len(points) // len(point)):
                return {"keypoints": (len(points) // len(point), len(point))}
        return {}

    def contradiction(self, outputs: Outputs) -> str | None:
        if self.extra == "keypoints" and not self.table.keypoints[0]:
            return "its values show no keypoints; give their shape as model.keypoints"
        # YOLO26 does not bound its angles, but they stay within a few turns.
        if (
            self.extra == "corners"
            and np.abs(self.table.fields(outputs)["angle"]).max(initial=0) > 30
        ):
            return "its last values are no angles"
        return super().contradiction(outputs)

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        candidates, values = self._sizes(roles["predictions"])
        if self.model_selects:
            if fits_grid(
                candidates, values, evidence.canvas, anchors=(1, 3)
            ) and not self.look_selected(samples):
                return "it has a row for each cell, and they still need NMS"
        elif self.extra in (None, "corners") and _ends_in_angles(samples) != bool(self.extra):
            return f"its last values look like {'scores' if self.extra else 'angles'}"
        return super().doubt(roles, samples, evidence)


def _ends_in_angles(samples: Sequence[Outputs]) -> bool:
    """Most candidates are background, with scores near 0. Their angles are not."""
    if not samples:
        return False
    *scores, last = np.hstack([each["predictions"][4:] for each in samples])
    return bool(scores) and (
        not are_probabilities(last) or bool(np.median(last) > 0.1 > 5 * np.median(scores))
    )
