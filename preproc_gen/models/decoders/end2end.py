"""Rows of corners, score and class that the model has selected itself."""

from preproc_gen.models.recognition.ultralytics import Yolo

DECODER = Yolo("detect", selected=True)
