"""Comparing what a pipeline computes with the reference."""
