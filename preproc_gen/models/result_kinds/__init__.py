"""This package describes each kind of result that a pipeline can return."""
