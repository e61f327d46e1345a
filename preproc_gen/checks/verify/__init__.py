"""This package runs `verify`: it compares what a pipeline computes with the reference."""
