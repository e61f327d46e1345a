"""The pictures that the commands save."""
