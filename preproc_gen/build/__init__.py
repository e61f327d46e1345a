"""This package turns a resolved spec into a Triton model repository."""
