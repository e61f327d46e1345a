"""Selected rows with mask coefficients, and the prototypes."""

from preproc_gen.models.recognition.ultralytics import Yolo

DECODER = Yolo("segment", "coefficients", selected=True)
