"""YOLOv8's columns with mask coefficients, and the prototypes."""

from ..ultralytics import Yolo

DECODER = Yolo("segment", "coefficients")
