"""This package measures a pipeline's speed and searches for faster settings."""
