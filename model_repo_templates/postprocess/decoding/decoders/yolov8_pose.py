"""YOLOv8's columns with keypoints."""

from ..ultralytics import Yolo

DECODER = Yolo("pose", "keypoints")
