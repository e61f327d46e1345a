"""The preprocessing that a model was trained with, from its own code or its hub page."""
