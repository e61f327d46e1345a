"""Triton's entry point. The `settings` in config.pbtxt name the operation that this model runs."""

from runtime.triton_model import TritonPythonModel

__all__ = ["TritonPythonModel"]
