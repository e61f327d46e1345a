"""This package holds Python stand-ins for two backends that the nvidia-pytriton wheel lacks.

A stand-in runs the real model file, and checks the rules of NVIDIA's backend that are listed in
docs/guides/serving.md. It does not check anything else, so a model that loads here can still fail
in NVIDIA's container.
"""
