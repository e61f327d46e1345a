"""This module chooses the detections that a later stage receives, and the window for each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..operation import Tensors
from .windows import Window, box_corners, from_top_left

# A region's parent identifies the box that it was cut for, by two indices: which of the detector's
# results, and which box of that result. The first stage has only one result. A detector that is a
# later stage has one for each of its own regions.
Parent = tuple[int, int]
StageResults = Mapping[Parent, Tensors]

# The class with which a classifier of text orientation reports that a crop is upside down.
_UPSIDE_DOWN_CLASS = 1


@dataclass(frozen=True)
class Regions:
    """Holds a later stage's `region` section, with its names resolved."""

    # The earlier stage whose boxes these are. None is the first network.
    detector: str | None
    # An earlier stage that has classified those boxes. `classes` then refers to its classes.
    classifier: str | None
    classes: Sequence[int] | None
    # A region is turned by 180 degrees if that classifier calls it upside down, scoring over this.
    upside_down: float | None
    cut: str
    margin: float
    max_regions: int
    # The size of a centred or aligned crop.
    width: int
    height: int
    # The x and y at which an aligned crop has each of a face's five landmarks.
    template: Sequence[float] | None

    def windows(
        self, earlier: Mapping[str | None, StageResults], photo: np.ndarray
    ) -> tuple[dict[Parent, Window], bool]:
        """Return the window of each region, and whether `max_regions` left any region out.

        `earlier` holds the results of the stages so far, by name. The windows are sorted by their
        detections' scores, best first.
        """
        detections = list(earlier[self.detector].values())
        classified = earlier[self.classifier] if self.classifier else {}
        if self.classifier:
            classes = {parent: result["classes"][0] for parent, result in classified.items()}
        else:
            classes = {
                (row, box): number
                for row, result in enumerate(detections)
                for box, number in enumerate(result["classes"])
            }
        parents = [
            parent for parent in classes if self.classes is None or classes[parent] in self.classes
        ]

        def detection_score(parent: Parent) -> float:
            row, box = parent
            return detections[row]["scores"][box]

        parents.sort(key=detection_score, reverse=True)

        windows = {}
        for parent in parents[: self.max_regions]:
            row, box = parent
            window = self._window(detections[row], box, photo)
            if window is None:
                continue
            if (
                self.upside_down is not None
                and classes[parent] == _UPSIDE_DOWN_CLASS
                and classified[parent]["scores"][0] > self.upside_down
            ):
                window = window.upside_down()
            windows[parent] = window
        return windows, len(parents) > self.max_regions

    def _window(self, detections: Tensors, index: int, photo: np.ndarray) -> Window | None:
        """Return the window for one box, or None for a face whose five points all coincide."""
        if self.cut == "aligned":
            return self._aligned_window(detections["keypoints"][index, :, :2].astype(float))
        box = detections["boxes"][index].astype(float)
        if self.cut == "quad":
            corners = box_corners(box)
            if "corners" in detections:
                corners = detections["corners"][index].astype(float)
            from_centre = corners - corners.mean(axis=0)
            corners = from_top_left(corners + 2 * self.margin * from_centre)
            # Only a convex outline has a perspective warp. Any other is cut as its upright box.
            if _is_convex(corners):
                return Window.of_corners(corners)

        start, end = np.sort(box.reshape(2, 2), axis=0)
        margins = self.margin * (end - start)
        start, end = start - margins, end + margins
        if self.cut == "centered":
            return self._centered_window((start + end) / 2, np.maximum(end - start, 1))
        photo_height, photo_width = photo.shape[:2]
        photo_size = np.array([photo_width, photo_height])
        start = np.floor(start).clip(0, photo_size - 1)
        end = np.ceil(end).clip(start + 1, photo_size)
        left, top = map(int, start)
        right, bottom = map(int, end)
        return Window.of_rectangle(left, top, right, bottom)

    def _centered_window(self, centre: np.ndarray, size: np.ndarray) -> Window:
        """Return the smallest window of the network's aspect ratio that holds the box."""
        scale = max(size[0] / self.width, size[1] / self.height)
        left, top = centre - scale * np.array([self.width, self.height]) / 2
        matrix = np.array([[scale, 0, left], [0, scale, top], [0, 0, 1]])
        return Window(matrix, self.width, self.height, "affine")

    def _aligned_window(self, points_xy: np.ndarray) -> Window | None:
        """Return the window in which a face's five points lie closest to the template's.

        This is the least-squares fit of a rotation, a scale and a shift. With points as complex
        numbers, those are one multiplication and one addition.
        """
        points = points_xy @ [1, 1j]
        template = np.reshape(self.template or (), (5, 2)) @ [1, 1j]
        offsets = points - points.mean()
        covariance = np.vdot(offsets, template - template.mean())
        if math.isclose(abs(covariance), 0, abs_tol=1e-9):
            return None
        factor = np.vdot(offsets, offsets) / covariance
        origin = points.mean() - factor * template.mean()
        matrix = [
            [factor.real, -factor.imag, origin.real],
            [factor.imag, factor.real, origin.imag],
            [0, 0, 1],
        ]
        return Window(np.array(matrix), self.width, self.height, "affine")


def _is_convex(corners: np.ndarray) -> bool:
    """Return whether the outline turns clockwise at every corner."""
    edges = np.diff(corners, axis=0, append=corners[:1]) @ [1, 1j]
    cross_products = (edges.conj() * np.roll(edges, -1)).imag
    return bool((cross_products > 0).all())
