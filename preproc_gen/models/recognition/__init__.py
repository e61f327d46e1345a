"""This package tells from a network's shapes and values which decoder fits it.

The recognition runs only in `generate`. The code that decodes in the server is in
runtime/postprocessors.
"""
