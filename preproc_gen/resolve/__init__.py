"""Presets, model files and flags in; one resolved spec out."""
