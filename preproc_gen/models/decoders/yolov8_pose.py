"""YOLOv8's columns with keypoints."""

from preproc_gen.models.recognition.ultralytics import Yolo

DECODER = Yolo("pose", "keypoints")
