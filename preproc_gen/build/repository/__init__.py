"""This package lists the files of a model repository, and writes them safely."""
