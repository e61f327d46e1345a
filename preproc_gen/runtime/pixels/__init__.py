"""This package is the Python engine. It decodes, resizes, pads and normalises with SIMD code."""
