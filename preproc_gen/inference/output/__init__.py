"""This package draws results, and writes them as pictures, arrays and COCO files."""
