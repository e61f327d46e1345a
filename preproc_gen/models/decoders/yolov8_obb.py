"""YOLOv8's columns with an angle."""

from preproc_gen.models.recognition.ultralytics import Yolo

DECODER = Yolo("obb", "angle")
