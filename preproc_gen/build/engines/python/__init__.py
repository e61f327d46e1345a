"""This package builds the Python engine's model. The code that it runs is in runtime/pixels."""
