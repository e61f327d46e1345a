"""The stand-in for NVIDIA's ONNX Runtime backend."""
