"""This module describes the part of the source image that a resize has to read."""

from dataclasses import dataclass

from preproc_gen.build.engines.dali.geometry import Sizes
from preproc_gen.build.engines.dali.nodes import Node, cast, constant
from preproc_gen.spec.model import Spec

HEIGHT, WIDTH = 0, 1


@dataclass(frozen=True)
class Window:
    """Holds a region of the source and its size after resizing, as (height, width) pairs."""

    start: Node
    end: Node
    size: Node

    def as_float32(self) -> "Window":
        """Return the window in the type that `fn.resize` takes."""
        return Window(*(cast(pair, "float32") for pair in (self.start, self.end, self.size)))

    def arguments(self) -> dict[str, Node]:
        """Return a float32 window as keyword arguments of `fn.resize`."""
        return {"roi_start": self.start, "roi_end": self.end, "size": self.size}

    def on_axis(self, axis_mask: Node) -> "Window":
        """Return the window on the axis where the mask is 1, with zeros on the other axis."""
        return Window(self.start * axis_mask, self.end * axis_mask, self.size * axis_mask)

    def keeping(self, lengths: Node) -> "Window":
        """Return a window from `on_axis` that leaves its other axis as it is.

        `lengths` holds the image's length on that other axis, and 0 on the resized axis.
        """
        return Window(self.start, self.end + lengths, self.size + lengths)


def visible_window(spec: Spec, sizes: Sizes) -> Window:
    """Return the part of the source that is visible on the canvas, in float64.

    Resizing only what a crop keeps is faster, and it stops a thin image from growing to gigabytes.
    """
    if not spec.crop:
        return Window(constant([0, 0]), sizes.source, sizes.resized)
    step = sizes.source / sizes.resized
    crop_start = -sizes.offset
    return Window(crop_start * step, (crop_start + sizes.canvas) * step, sizes.canvas)


def mask_of_axis(axis: int) -> Node:
    """Return a (height, width) pair that is 1 on this axis and 0 on the other."""
    return constant([axis == HEIGHT, axis == WIDTH], "float32")
