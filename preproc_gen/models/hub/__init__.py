"""This package finds a trained model's files and exports the model to ONNX."""
