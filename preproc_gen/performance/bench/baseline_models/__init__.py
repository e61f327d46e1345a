"""This package holds the hand-written Triton models that `bench` uses as baselines.

They ship with the product because `bench --free` and `bench --write-rivals` need them.
"""
