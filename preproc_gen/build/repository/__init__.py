"""The files of a model repository, and writing them safely."""
