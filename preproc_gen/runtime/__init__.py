"""This package is the code of a pipeline's Python steps, which run inside Triton.

A step is one Triton model of a pipeline. Each Python step gets its own copy of this package, so
all imports here are relative. To follow a request, start with triton_model.py and operation.py.
"""
