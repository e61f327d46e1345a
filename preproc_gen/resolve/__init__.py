"""This package combines presets, model files and flags into one resolved spec."""
