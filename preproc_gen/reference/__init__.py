"""This package computes what training code would, with OpenCV, Pillow and numpy.

`verify` holds the engines to it, so it shares no geometry or pixel code with any of them.
"""
