"""This package runs a real tritonserver on this machine, from the nvidia-pytriton wheel."""
