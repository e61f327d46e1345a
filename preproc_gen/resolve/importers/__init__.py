"""This package reads preprocessing settings from the files that come with a model."""

from preproc_gen.resolve.importers.configs import import_json

__all__ = ["import_json"]
