"""Write, serve and verify exact DALI preprocessing for NVIDIA Triton.

The public Python surface is `preproc_gen.client`. Every other module is internal.
"""

__version__ = "0.2.0"
