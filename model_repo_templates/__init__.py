"""This package holds the files that preproc-gen copies into a model repository, or parses."""
