"""This package is the baseline that letterboxes in OpenCV."""
