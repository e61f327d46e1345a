"""Rows of corners, score and class that the model has selected itself."""

from ..ultralytics import Yolo

DECODER = Yolo("detect", selected=True)
