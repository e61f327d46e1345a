"""Selected rows of centre, size, score, class and angle."""

from preproc_gen.models.recognition.ultralytics import Yolo

DECODER = Yolo("obb", "angle", selected=True)
