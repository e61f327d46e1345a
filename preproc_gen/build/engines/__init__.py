"""This package holds the engines, each of which turns a spec into a preprocessing model."""
