"""What the network sees, with its padding and geometry marked."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from preproc_gen.checks.audit.comparison_picture import as_picture
from preproc_gen.reference.geometry import Placement
from preproc_gen.reference.stacks import Depth
from preproc_gen.spec.model import Spec

_MARK = "#76e000"
_MOST_PANELS, _MOST_LINES = 12, 8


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


def _picture(spec: Spec, levels: np.ndarray, content: np.ndarray) -> np.ndarray:
    """Three channels from 0 to 255. Deep values are stretched over the content's own range."""
    shown = levels[..., :3] if levels.shape[-1] >= 3 else levels[..., :1].repeat(3, -1)
    if spec.input_dtype == "uint8":
        return shown
    return (shown - content.min()) * 255 / max(float(np.ptp(content)), 1e-30)


def _draw_signal(figure: Figure, levels: np.ndarray, where: Placement) -> str:
    axes = figure.subplots()
    axes.plot(levels[:, :_MOST_LINES], linewidth=1)
    _, columns = where.content
    for start, end in ((0, columns.start), (columns.stop, where.canvas_width)):
        axes.axvspan(start - 0.5, end - 0.5, color=_MARK, alpha=0.2, linewidth=0)
    axes.set(xlim=(-0.5, where.canvas_width - 0.5), xlabel="sample; the padding is shaded")
    resized = f" resized to {where.resized_width}" if where.source != where.resized else ""
    return f"{where.source_width} samples{resized}\nat {where.left} of {where.canvas_width}"


def _draw_stack(
    figure: Figure, stack: np.ndarray, where: Placement, depth: Depth, unit: str
) -> str:
    places = np.unique(np.linspace(0, len(stack) - 1, _MOST_PANELS).round().astype(int))
    columns = min(len(places), 4)
    rows = -(-len(places) // columns)
    figure.set_size_inches(
        3 * columns, rows * (3 * min(where.canvas_height / where.canvas_width, 2) + 0.4) + 0.8
    )
    for index, place in enumerate(places, 1):
        axes = figure.add_subplot(rows, columns, index)
        draw_canvas(axes, stack[place], where)
        is_content = depth.content.start <= place < depth.content.stop
        axes.set_title(f"{unit} {place}" + ("" if is_content else ": padding"), fontsize=9)
    return (
        f"{caption(where)};\n{depth.source_depth} {unit}s to {depth.resized_depth}, at "
        f"{depth.front} of {depth.canvas_depth}"
    )


def save_preview(spec: Spec, levels: np.ndarray, geometry: Sequence[int], path: Path) -> str:
    """Returns the caption."""
    figure, where = Figure(figsize=(7, 7), layout="constrained"), Placement(*geometry[:8])
    if spec.axes == 1:
        figure.set_size_inches(9, 4)
        figure.suptitle(text := _draw_signal(figure, levels, where), fontsize=11)
    elif spec.axes == 3:
        depth, unit = Depth(*geometry[8:]), "frame" if spec.input == "clip" else "slice"
        stack = _picture(spec, levels, levels[(depth.content, *where.content)])
        figure.suptitle(text := _draw_stack(figure, stack, where, depth, unit), fontsize=11)
    else:
        axes = figure.subplots()
        draw_canvas(axes, _picture(spec, levels, levels[where.content]), where)
        text = caption(where) + (
            f";\nthe first of {spec.channels} channels"
            if spec.tensor_channels not in (1, 3)
            else ""
        )
        axes.set_title(text, fontsize=11)
    figure.savefig(path, dpi=120, bbox_inches="tight")
    return text
