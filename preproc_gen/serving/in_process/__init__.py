"""This package runs a pipeline's models in this process, with no server."""
