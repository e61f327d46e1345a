"""YOLOv8's columns with an angle."""

from ..ultralytics import Yolo

DECODER = Yolo("obb", "angle")
