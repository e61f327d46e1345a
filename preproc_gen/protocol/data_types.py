"""This module names data types as Triton's configs do.

It is separate from configs.py, because that module imports gRPC, which is slow to load.
"""

import numpy as np
from tritonclient.utils import np_to_triton_dtype


def config_type(dtype: str) -> str:
    """Return Triton's config name for a NumPy type, such as TYPE_FP32 for float32."""
    return "TYPE_" + np_to_triton_dtype(np.dtype(dtype)).replace("BYTES", "STRING")
