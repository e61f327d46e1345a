"""The stand-in for NVIDIA's DALI backend."""
