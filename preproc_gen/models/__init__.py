"""This package reads a network: its file, its outputs and what those outputs mean."""
