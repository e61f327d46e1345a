"""Selected rows with keypoints."""

from ..ultralytics import Yolo

DECODER = Yolo("pose", "keypoints", selected=True)
