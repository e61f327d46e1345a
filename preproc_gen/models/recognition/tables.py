"""This module recognises any layout of boxes that a `Table` describes.

A table has one row for each candidate box. A word, such as "cx", "score" or "classes", gives the
meaning of each column, and a field holds the values of one word.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from preproc_gen.models.recognition.boxes import (
    LARGEST_FRACTION,
    BoxDecoder,
    fits_grid,
    problem_with_fractions,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles
from preproc_gen.models.recognition.output_patterns import OutputPattern, match_outputs
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities, are_whole
from preproc_gen.runtime.postprocessors.suppression import nms
from preproc_gen.runtime.postprocessors.table import WHOLE_OUTPUT_WORDS, Table
from preproc_gen.spec.network import Network, Port

_CONFIDENT_SCORE = 0.25
# Statistics on fewer distinct boxes than this say little about the layout.
_MIN_BOXES_FOR_STATISTICS = 50
# No network's own NMS leaves two boxes of one class that overlap this much.
_DUPLICATE_IOU = 0.8


class TableDecoder(BoxDecoder):
    """Decodes boxes by a table of columns. The top of decoders.yaml explains the arguments."""

    table_class = Table

    def __init__(
        self,
        table: Table,
        patterns: Mapping[str, OutputPattern],
        anchors: Sequence[int] = (),
        max_rows: int | None = None,
        first_class: int = 0,
        task: str | None = None,
    ) -> None:
        self.table, self.patterns = table, patterns
        self.anchors, self.max_rows = anchors, max_rows
        self.first_class, self.task = first_class, task
        self.selects_own_boxes, self.batch_axis = not table.nms, table.batch_axis
        # Only outputs of [batch, rows, columns] have two axes that an exporter may swap.
        ranks = {
            len(pattern.shape)
            for pattern in patterns.values()
            if pattern.columns[0] not in WHOLE_OUTPUT_WORDS
        }
        self.can_swap_axes = ranks == {3}
        self.swapped_axes = False

    def configured(self, network: Network) -> "TableDecoder":
        """Return a copy with the network's `keypoints` and `swapped_axes`."""
        decoder = copy(self)
        if network.keypoints:
            decoder.table = replace(decoder.table, keypoints=network.keypoints)
        if self.can_swap_axes and network.swapped_axes != self.swapped_axes:
            decoder.swapped_axes = network.swapped_axes
            decoder.table = replace(decoder.table, transposed=not self.table.transposed)
        return decoder

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the outputs that match the patterns, if their sizes suit the table."""
        matches = match_outputs(self.patterns, [self._in_usual_order(port) for port in outputs])
        if matches is None:
            return None
        ports_by_name = {port.name: port for port in outputs}
        roles = {role: ports_by_name[port.name] for role, port in matches.items()}
        # A table before NMS has far more candidates than columns. That shows which axis is which.
        if self.table.nms and "predictions" in roles:
            rows, columns = self.table_size(roles)
            if -1 not in (rows, columns) and rows <= columns:
                return None
        return roles if self._has_enough_columns(roles) else None

    def _in_usual_order(self, port: Port) -> Port:
        """Return the output with the shape that it would have if its axes were not swapped."""
        if not self.swapped_axes or len(port.shape) != 3:
            return port
        batch, first, second = port.shape
        return port.model_copy(update={"shape": (batch, second, first)})

    def _has_enough_columns(self, roles: Roles) -> bool:
        if "predictions" not in roles:
            return True
        _, columns = self.table_size(roles)
        return columns == -1 or columns >= len(self.table.columns["predictions"])

    def table_size(self, roles: Roles) -> tuple[int, int]:
        """Return the numbers of rows and of columns in the output that holds the boxes."""
        role = self.table.role_of("cx") or self.table.role_of("x1")
        first, second = roles[str(role)].shape[-2:]
        return (second, first) if self.table.transposed else (first, second)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the number of rows is one that this family produces."""
        if not self.anchors and not self.max_rows:
            return True
        rows, columns = self.table_size(roles)
        if self.max_rows:
            return columns != -1 and rows <= self.max_rows
        # An export with a dynamic size has dynamic rows and fixed columns, not the reverse.
        if columns == -1 and rows != -1 and -1 in evidence.canvas:
            return False
        return fits_grid(rows, evidence.canvas, self.anchors)

    def layout(self, roles: Roles) -> Table:
        """Return the table, which is the same for all outputs that match."""
        return self.table

    def outputs_for_image(self, outputs: Outputs, index: int) -> Outputs:
        """Return the part of a batch's outputs that belongs to one image."""
        return self.table.outputs_for_image(outputs, index)

    def class_count(self, roles: Roles) -> int | None:
        """Return how many columns hold class scores, or None if the shapes do not show it."""
        role, prototypes_role = self.table.role_of("classes"), self.table.role_of("prototypes")
        if role is None:
            return None
        column_count = roles[role].shape[-2 if self.table.transposed else -1]
        coefficient_count = roles[prototypes_role].shape[1] if prototypes_role else 0
        if -1 in (column_count, coefficient_count):
            return None
        widths = self.table.widths(role, column_count, coefficient_count)
        return widths[self.table.columns[role].index("classes")]

    def value_problem(self, outputs: Outputs) -> str | None:
        """Return a reason if the scores, the classes or the boxes have impossible values."""
        fields = self.table.fields(outputs)
        score_fields = [fields[word] for word in ("score", "classes") if word in fields]
        if "keypoints" in fields and self.table.keypoints[1] == 3:
            # Each keypoint is x, y and a score.
            score_fields.append(fields["keypoints"][2::3])
        for scores in score_fields:
            if not are_probabilities(scores):
                return (
                    f"the scores would run from {scores.min():.4g} to {scores.max():.4g}, "
                    "instead of from 0 to 1"
                )
        if "class" in fields and not are_whole(fields["class"]):
            return "the class numbers would not be whole numbers"
        coordinates = self.table.box_columns(fields)
        if self.table.units == "fractions":
            if problem := problem_with_fractions(coordinates):
                return problem
        elif 0 < np.abs(coordinates).max(initial=0) <= LARGEST_FRACTION:
            return "the boxes are fractions, not pixels"
        confident_rows, _, _ = self.table.rows_above_threshold(fields, _CONFIDENT_SCORE)
        boxes = self.table.boxes(fields, confident_rows)
        inverted_count = np.sum(~_are_ordered(boxes))
        if inverted_count > len(boxes) / 10:
            return "the boxes would have a negative width or height"
        return None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason if an output would be ignored, or if the boxes look implausible."""
        patterns = self.patterns.values()
        for port in evidence.outputs:
            is_similar = any(pattern.has_rank_and_type_of(port) for pattern in patterns)
            if is_similar and port not in roles.values() and not self.is_auxiliary(port, roles):
                return f"it would ignore the output '{port.name}'"
        for fields in map(self.table.fields, samples):
            coordinates = np.unique(self.table.box_columns(fields), axis=0)
            if len(coordinates) < _MIN_BOXES_FOR_STATISTICS:
                continue
            ordered_fraction = _are_ordered(coordinates).mean()
            if "x1" in fields and ordered_fraction < 0.5:
                return "most boxes would have a negative width or height"
            # A width is often smaller than its centre's x, but x2 is never smaller than x1.
            if "cx" in fields and ordered_fraction > 0.99 and self.table.nms:
                return "the boxes look like corners, not like centres and sizes"
            if self.table.units == "pixels" and coordinates.max() < min(evidence.canvas) / 8:
                return "all boxes would lie in one corner of the canvas"
        return super().doubt(roles, samples, evidence)

    def is_auxiliary(self, port: Port, roles: Roles) -> bool:
        """Return whether an output that the decoder does not read is safe to ignore."""
        return False

    def rows_look_selected(self, samples: Sequence[Outputs]) -> bool:
        """Return whether the rows are sorted by score and have no duplicates, as after NMS."""
        for fields in map(self.table.fields, samples):
            if np.any(np.diff(fields["score"][0]) > 0):
                return False
            rows, _, classes = self.table.rows_above_threshold(fields, _CONFIDENT_SCORE)
            kept = nms(self.table.boxes(fields, rows), classes, _DUPLICATE_IOU, len(rows))
            if len(kept) < len(rows):
                return False
        return True

    def stacked_field(self, samples: Sequence[Outputs], word: str) -> np.ndarray:
        """Return one word's columns for all probe images together, as [columns, candidates]."""
        return np.hstack([self.table.fields(outputs)[word] for outputs in samples])


def _are_ordered(boxes_xyxy: np.ndarray) -> np.ndarray:
    """Return for each box whether its second corner is below and to the right of its first."""
    return (boxes_xyxy[:, 2:] >= boxes_xyxy[:, :2]).all(axis=1)
