"""This package reads image files: their headers, and the layouts that common decoders misread.

The SDK and the server share it. The guard runs in NVIDIA's stock image, which has numpy but no
image library, so only `pillow.py` imports one.

A reader returns *samples*: a uint8 or uint16 array [height, width, channels] whose channels are
grey, grey and alpha, RGB or RGBA. `flatten.py` turns samples into the RGB image for the network.
"""
