"""This package describes a pipeline: its fields, where their values come from, and their rules."""
