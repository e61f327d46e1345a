"""The Python engine: decoding, resizing, padding and normalising on native SIMD libraries."""
