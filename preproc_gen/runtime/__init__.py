"""This package runs inside Triton. It is copied into repositories, so its imports are relative."""
