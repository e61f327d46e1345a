"""This module decodes a layout of boxes that the user describes as `model.table`."""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Roles
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.table import (
    CENTRED,
    CORNERS,
    WHOLE_OUTPUT_WORDS,
    WORDS,
    Table,
)
from preproc_gen.spec.network import Network, Port


class CustomTable(TableDecoder):
    """Decodes the outputs that `model.table` names. The role of each output is its name."""

    def __init__(self, table: Table | None = None) -> None:
        super().__init__(table or Table({}, nms=False), patterns={})

    def configured(self, network: Network) -> TableDecoder:
        """Return a decoder for the network's `model.table`, if it has one."""
        return CustomTable(table_of(network)) if network.table else self

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the outputs that the table names, or None if one of them is missing."""
        ports_by_name = {port.name: port for port in outputs}
        if not self.table.columns or not ports_by_name.keys() >= self.table.columns.keys():
            return None
        return {name: ports_by_name[name] for name in self.table.columns}


def table_of(network: Network) -> Table:
    """Return the layout that the network's `model.table` describes."""
    assert network.table
    no_keypoints = (0, 3)
    keypoints = network.keypoints or no_keypoints
    return Table(**dict(network.table), keypoints=keypoints, batch_axis=network.batch_axis)


def problem_with_table(table: Table) -> str | None:
    """Return the first mistake in a user's description of a layout, or None if there is none."""
    return _problem_with_spelling(table) or _problem_with_combination(table)


def _problem_with_spelling(table: Table) -> str | None:
    words = table.words
    for word in words:
        if word not in WORDS:
            return f"'{word}' is not a known column; use only {', '.join(WORDS)}"
        if words.count(word) > 1 and word not in ("score", "_"):
            return f"'{word}' appears twice; keep one"
    for name, columns in table.columns.items():
        if not columns:
            return f"the output '{name}' has no columns; list them, or leave the output out"
        if len(columns) > 1 and set(columns) & set(WHOLE_OUTPUT_WORDS):
            return f"count or prototypes must be the only word of the output '{name}'"
    return None


def _problem_with_combination(table: Table) -> str | None:
    words = table.words
    box_words = set(words) & {*CORNERS, *CENTRED}
    if box_words not in (set(CORNERS), set(CENTRED)):
        return "the box is incomplete; give either x1, y1, x2 and y2, or cx, cy, w and h"
    if "score" not in words and "classes" not in words:
        return "no column has a score; give a score, or classes"
    if "class" in words and "classes" in words:
        return "both class and classes appear; keep one"
    if len({"angle", "keypoints", "coefficients"} & set(words)) > 1:
        return "only one of angle, keypoints and coefficients can be read; replace the others by _"
    if ("coefficients" in words) != ("prototypes" in words):
        return "masks need both coefficients and prototypes; add the missing one"
    if "keypoints" in words and not table.point_count:
        return "the number of keypoints is unknown; set model.keypoints, such as [17, 3]"
    if "angle" in words and table.units != "pixels":
        return "an angle needs boxes in pixels, but the units are fractions"
    if table.activation == "softmax" and "classes" not in words:
        return "a softmax needs a score for each class; give classes, or another activation"
    return None
