"""Decoding a network's output, as a Python-backend model that is written by hand."""
