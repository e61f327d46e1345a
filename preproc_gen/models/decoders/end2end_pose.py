"""Selected rows with keypoints."""

from preproc_gen.models.recognition.ultralytics import Yolo

DECODER = Yolo("pose", "keypoints", selected=True)
