"""This package finds the preprocessing that a model was trained with, from its code or its hub.

A transform is the Python callable that prepared each image for the model. To recover a transform
is to find the spec that gives the same pixels, by running it on test images.
"""
