"""This package checks a pipeline against the reference, training code or labelled images."""
