"""YOLOv8's columns with an angle."""

from preproc_gen.answers.recognition.ultralytics import Yolo

DECODER = Yolo("obb", "angle")
