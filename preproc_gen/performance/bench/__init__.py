"""This package measures a generated pipeline against hand-written baselines."""
