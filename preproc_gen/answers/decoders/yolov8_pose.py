"""YOLOv8's columns with keypoints."""

from preproc_gen.answers.recognition.ultralytics import Yolo

DECODER = Yolo("pose", "keypoints")
