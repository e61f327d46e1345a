"""This package turns a spec into a list of steps, and into the ensemble that joins them."""
