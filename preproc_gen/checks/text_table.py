"""This module lays out tables as plain text."""

from collections.abc import Sequence
from itertools import zip_longest


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return the header, a line of dashes and the rows, in left-aligned columns."""
    widths = [max(map(len, column)) for column in zip_longest(header, *rows, fillvalue="")]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
