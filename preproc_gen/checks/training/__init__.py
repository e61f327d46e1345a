"""This package finds the preprocessing that a model was trained with, from its code or its hub."""
