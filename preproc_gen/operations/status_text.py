"""This module formats the rows of `preproc-gen status` as text."""

from collections.abc import Sequence

from preproc_gen.checks.text_table import table
from preproc_gen.operations.status import Row

# These keys are shown below the main table, or only in JSON.
_DETAILS = ("edited", "fingerprint", "traffic", "steps", "notes")
_STEP_HEADINGS = ["step", "requests", "failures", "mean ms queued", "mean ms running", "refused"]


def as_table(rows: Sequence[Row]) -> str:
    """Return a table with a column for each key."""
    headings = [key.replace("_", " ") for key in rows[0]]
    return table(headings, [_cells(row) for row in rows])


def as_text(rows: Sequence[Row]) -> str:
    """Return a table of all versions, then the details of each, and then the notes."""
    if not rows:
        return "The server has no pipeline that preproc-gen wrote."
    summaries = [{key: value for key, value in row.items() if key not in _DETAILS} for row in rows]
    sections = [as_table(summaries)]
    for row in rows:
        title = f"'{row['name']}' version {row['version']}"
        if row.get("edited"):
            sections.append("\n  ".join([f"Edited or missing in {title}:", *row["edited"]]))
        if row.get("steps"):
            sections.append(f"{title} on {row['server']}:")
            if row["traffic"]:
                sections.append(as_table([row["traffic"]]))
            sections.append(table(_STEP_HEADINGS, [_cells(step) for step in row["steps"]]))
    notes = dict.fromkeys(note for row in rows for note in row["notes"])
    return "\n\n".join([*sections, *notes])


def _cells(row: Row) -> list[str]:
    cells = []
    for value in row.values():
        if value is None:
            cells.append("-")
        elif isinstance(value, bool):
            cells.append("yes" if value else "no")
        else:
            cells.append(str(value))
    return cells
