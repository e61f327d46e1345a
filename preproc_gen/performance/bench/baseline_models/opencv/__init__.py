"""The letterbox in OpenCV, as a Python-backend model."""
