"""Preprocessing as a Python-backend model, on native SIMD libraries."""
