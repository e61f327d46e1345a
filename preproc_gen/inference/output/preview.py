"""This module draws a network's input for `preview`, with its padding and crop marked."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from preproc_gen.checks.audit.comparison_picture import as_picture
from preproc_gen.protocol.geometry import BASE_ROW_LENGTH
from preproc_gen.reference.geometry import Placement
from preproc_gen.reference.stacks import Depth
from preproc_gen.spec.model import Spec

_MARK_COLOUR = "#76e000"
_MAX_PANELS = 12
_MAX_SIGNAL_CHANNELS = 8


def draw_canvas(axes: Axes, canvas: np.ndarray, placement: Placement) -> None:
    """Draw the network's input, outline the image on it, and label each side's padding or crop."""
    height, width = placement.canvas
    rows, columns = placement.content
    axes.imshow(as_picture(canvas), extent=(0, width, height, 0))
    outline = Rectangle(
        (columns.start, rows.start),
        columns.stop - columns.start,
        rows.stop - rows.start,
        fill=False,
        color=_MARK_COLOUR,
        linewidth=1.5,
        clip_on=False,
        zorder=3,
    )
    axes.add_patch(outline)
    middle_x, middle_y = (columns.start + columns.stop) / 2, (rows.start + rows.stop) / 2
    # For each side: its margin, which is negative for a crop, and the label's x, y and angle.
    sides = (
        (placement.top, middle_x, rows.start / 2, 0),
        (placement.bottom, middle_x, (rows.stop + height) / 2, 0),
        (placement.left, columns.start / 2, middle_y, 90),
        (placement.right, (columns.stop + width) / 2, middle_y, 90),
    )
    # The label of a narrow margin is moved inwards, so that it stays on the canvas.
    inset = 0.04 * max(height, width)
    for margin, x, y, angle in sides:
        if not margin:
            continue
        if angle:
            x = np.clip(x, inset, width - inset)
        else:
            y = np.clip(y, inset, height - inset)
        axes.text(
            x,
            y,
            f"{'pad' if margin > 0 else 'crop'} {abs(margin)}",
            color="white",
            fontsize=9,
            ha="center",
            va="center",
            rotation=angle,
            bbox={"facecolor": "black", "alpha": 0.65, "pad": 2, "linewidth": 0},
        )
    axes.set_axis_off()


def caption(placement: Placement) -> str:
    """Return two lines that say how the image was resized, and where it lies on the canvas."""
    return (
        f"{placement.source_width}x{placement.source_height} resized to "
        f"{placement.resized_width}x{placement.resized_height}\n"
        f"at left {placement.left}, top {placement.top} on "
        f"{placement.canvas_width}x{placement.canvas_height}"
    )


def _displayable(spec: Spec, canvas: np.ndarray, content: np.ndarray) -> np.ndarray:
    """Return the canvas as three channels from 0 to 255.

    Values that are not uint8 are scaled by the range of `content`, the part that is not padding.
    """
    rgb = canvas[..., :3] if canvas.shape[-1] >= 3 else canvas[..., :1].repeat(3, -1)
    if spec.input_dtype == "uint8":
        return rgb
    return (rgb - content.min()) * 255 / max(float(np.ptp(content)), 1e-30)


def _draw_signal(figure: Figure, canvas: np.ndarray, placement: Placement) -> str:
    """Plot a signal with its padding shaded, and return the caption."""
    figure.set_size_inches(9, 4)
    axes = figure.subplots()
    axes.plot(canvas[:, :_MAX_SIGNAL_CHANNELS], linewidth=1)
    _, columns = placement.content
    for start, end in ((0, columns.start), (columns.stop, placement.canvas_width)):
        axes.axvspan(start - 0.5, end - 0.5, color=_MARK_COLOUR, alpha=0.2, linewidth=0)
    axes.set(xlim=(-0.5, placement.canvas_width - 0.5), xlabel="sample; the padding is shaded")
    text = f"{placement.source_width} samples"
    if placement.source != placement.resized:
        text += f" resized to {placement.resized_width}"
    return f"{text}\nat {placement.left} of {placement.canvas_width}"


def _draw_stack(
    figure: Figure, stack: np.ndarray, placement: Placement, depth: Depth, unit: str
) -> str:
    """Draw evenly spaced frames of a clip or slices of a volume, and return the caption."""
    positions = np.unique(np.linspace(0, len(stack) - 1, _MAX_PANELS).round().astype(int))
    columns = min(len(positions), 4)
    rows = math.ceil(len(positions) / columns)
    panel_height = 3 * min(placement.canvas_height / placement.canvas_width, 2) + 0.4
    figure.set_size_inches(3 * columns, rows * panel_height + 0.8)
    for panel, position in enumerate(positions, 1):
        axes = figure.add_subplot(rows, columns, panel)
        draw_canvas(axes, stack[position], placement)
        is_content = depth.content.start <= position < depth.content.stop
        axes.set_title(f"{unit} {position}" + ("" if is_content else ": padding"), fontsize=9)
    return (
        f"{caption(placement)};\n{depth.source_depth} {unit}s to {depth.resized_depth}, at "
        f"{depth.front} of {depth.canvas_depth}"
    )


def save_preview(spec: Spec, canvas: np.ndarray, geometry: Sequence[int], path: Path) -> str:
    """Save a picture of the network's input, and return its caption.

    `canvas` is that input before normalisation, with its channels last. `geometry` is the
    pipeline's output of the same name.
    """
    figure = Figure(figsize=(7, 7), layout="constrained")
    placement = Placement(*geometry[:BASE_ROW_LENGTH])
    # A signal has one axis beside its channels, an image has two, and a clip or a volume three.
    if spec.axes == 1:
        text = _draw_signal(figure, canvas, placement)
        figure.suptitle(text, fontsize=11)
    elif spec.axes == 3:
        depth = Depth(*geometry[BASE_ROW_LENGTH:])
        unit = "frame" if spec.input == "clip" else "slice"
        stack = _displayable(spec, canvas, canvas[(depth.content, *placement.content)])
        text = _draw_stack(figure, stack, placement, depth, unit)
        figure.suptitle(text, fontsize=11)
    else:
        axes = figure.subplots()
        draw_canvas(axes, _displayable(spec, canvas, canvas[placement.content]), placement)
        text = caption(placement)
        if spec.tensor_channels not in (1, 3):
            text += f";\nthe first of {spec.channels} channels"
        axes.set_title(text, fontsize=11)
    figure.savefig(path, dpi=120, bbox_inches="tight")
    return text
