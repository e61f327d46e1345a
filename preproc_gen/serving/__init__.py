"""This package runs a repository, in this process or on a local Triton server."""
