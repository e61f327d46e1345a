"""Selected rows of centre, size, score, class and angle."""

from ..ultralytics import Yolo

DECODER = Yolo("obb", "angle", selected=True)
