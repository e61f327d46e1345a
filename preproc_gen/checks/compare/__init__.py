"""This package compares two pipelines: their settings, their results and their accuracy.

`preproc-gen compare` prints the comparison, and `deploy` uses it as its accuracy gate. The
pipeline that is trusted is the baseline, and the one that should replace it is the candidate.
These two are the sides of the comparison.
"""
