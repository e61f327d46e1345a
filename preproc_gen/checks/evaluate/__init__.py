"""This package runs `eval`: it scores a pipeline on labelled photos, or ranks conventions."""
