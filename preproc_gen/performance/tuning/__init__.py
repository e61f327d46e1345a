"""This package finds the cores, instances, threads and batch size that serve the most images."""
