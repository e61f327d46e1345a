"""This package is the Python engine. It decodes, resizes, pads and normalises with SIMD code.

The *source* is the decoded image, and the *canvas* is the image that the network receives. The
*content* is the part of the canvas that shows the resized source. The rest is padding.
"""
