"""This package holds the stand-in for NVIDIA's ONNX Runtime backend."""
