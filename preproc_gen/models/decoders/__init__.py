"""This package holds the decoders that need logic of their own.

model_repo_templates/decoders.yaml lists every decoder, and `catalog.py` builds them from it.
"""
