"""This package decides whether two results for the same image agree."""
