"""This package runs several networks, or one network on several tiles, for one decoded photo.

A *stage* is one network with its preprocessing and its postprocessor. The first stage is a
detector, and receives the photo or its *tiles*. A later stage receives one *region* for each box
of an earlier stage. A *window* is a tile or a region, and a *crop* is the pixels of a window.
"""
