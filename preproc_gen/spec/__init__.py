"""This package defines the spec, which holds a pipeline's settings, and reads stored specs."""
