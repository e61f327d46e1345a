"""This module draws an expected image, the actual one, and a heat map of their difference."""

from pathlib import Path

import numpy as np


def as_picture(levels: np.ndarray) -> np.ndarray:
    """Return grey levels as uint8, for display."""
    return np.clip(levels, 0, 255).round().astype(np.uint8)


def save_comparison(expected: np.ndarray, actual: np.ndarray, title: str, path: Path) -> None:
    """Save the three panels. Both images are in RGB grey levels, with the channels last."""
    from matplotlib.figure import Figure

    # If the sizes differ, the top left parts are compared.
    overlap = tuple(slice(0, length) for length in np.minimum(expected.shape, actual.shape))
    difference = np.abs(expected[overlap] - actual[overlap]).max(axis=2)
    figure = Figure(figsize=(13, 4.5))
    figure.suptitle(title)
    figure.subplots_adjust(left=0.04, bottom=0.06, right=0.97, top=0.86, wspace=0.15)
    left, middle, right = figure.subplots(1, 3, width_ratios=(1, 1, 1.1))
    for axes, name, levels in ((left, "expected", expected), (middle, "actual", actual)):
        axes.imshow(as_picture(levels))
        axes.set_title(f"{name}, {levels.shape[1]}x{levels.shape[0]}")
    heat_map = right.imshow(difference, cmap="inferno", vmin=0, vmax=max(difference.max(), 2))
    right.set_title(f"difference, up to {difference.max():.0f} grey levels")
    figure.colorbar(heat_map, ax=right, fraction=0.046, pad=0.04)
    figure.savefig(path, dpi=100)
