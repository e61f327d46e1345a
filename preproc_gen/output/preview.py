"""What the network sees, with its padding and geometry marked."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from preproc_gen.output.comparison import as_picture
from preproc_gen.reference.geometry import Placement

_MARK = "#76e000"


def draw_canvas(axes: Axes, levels: np.ndarray, where: Placement) -> None:
    height, width = where.canvas
    rows, columns = where.content
    axes.imshow(as_picture(levels), extent=(0, width, height, 0))
    corner, size = (
        (columns.start, rows.start),
        (columns.stop - columns.start, rows.stop - rows.start),
    )
    axes.add_patch(
        Rectangle(corner, *size, fill=False, color=_MARK, linewidth=1.5, clip_on=False, zorder=3)
    )
    middle_x, middle_y = (columns.start + columns.stop) / 2, (rows.start + rows.stop) / 2
    # Each side: its margin, the middle of that, the canvas's length there, and the text's angle.
    sides = (
        (where.top, (middle_x, rows.start / 2), height, 0),
        (where.bottom, (middle_x, (rows.stop + height) / 2), height, 0),
        (where.left, (columns.start / 2, middle_y), width, 90),
        (where.right, ((columns.stop + width) / 2, middle_y), width, 90),
    )
    for margin, (x, y), length, angle in sides:
        if margin:
            inset = 0.04 * max(height, width)
            place = np.clip(y if angle == 0 else x, inset, length - inset)
            axes.text(
                x if angle == 0 else place,
                place if angle == 0 else y,
                f"{'pad' if margin > 0 else 'crop'} {abs(margin)}",
                color="white",
                fontsize=9,
                ha="center",
                va="center",
                rotation=angle,
                bbox={"facecolor": "black", "alpha": 0.65, "pad": 2, "linewidth": 0},
            )
    axes.set_axis_off()


def caption(where: Placement) -> str:
    return (
        f"{where.source_width}x{where.source_height} resized to "
        f"{where.resized_width}x{where.resized_height}\n"
        f"at left {where.left}, top {where.top} on {where.canvas_width}x{where.canvas_height}"
    )


def save_preview(levels: np.ndarray, where: Placement, path: Path) -> None:
    figure = Figure(figsize=(7, 7))
    axes = figure.subplots()
    draw_canvas(axes, levels, where)
    axes.set_title(caption(where), fontsize=11)
    figure.savefig(path, dpi=120, bbox_inches="tight")
