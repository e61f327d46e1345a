"""YOLOv8 and its successors: columns of centre, size and class scores, before NMS."""

from preproc_gen.models.recognition.ultralytics import Yolo

DECODER = Yolo("detect")
