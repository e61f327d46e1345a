"""This package holds the stand-in for NVIDIA's DALI backend."""
