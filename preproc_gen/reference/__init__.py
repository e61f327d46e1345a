"""This package is the reference: the preprocessing written again, in OpenCV, Pillow and numpy.

It follows what training code does. `verify` compares the engines with it, so it shares no geometry
or pixel code with any of them.
"""
