"""Selected rows with keypoints."""

from preproc_gen.answers.recognition.ultralytics import Yolo

DECODER = Yolo("pose", "keypoints", selected=True)
