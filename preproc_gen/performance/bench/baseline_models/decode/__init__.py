"""This package is the baseline that decodes a network's output."""
