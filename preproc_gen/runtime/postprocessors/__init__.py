"""This package turns a network's outputs into a result. Each kind has its own settings."""
