"""Spec in, preprocessing model out."""
