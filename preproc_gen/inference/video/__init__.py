"""Frames from files, cameras and streams, and a video of what was found in them."""
