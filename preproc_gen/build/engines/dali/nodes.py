"""This module holds small building blocks for DALI graphs."""

from typing import Any

import numpy as np
from nvidia.dali import fn, types

from preproc_gen.build.engines.dali.serialized import TYPE_NAMES

# The output of an operator in a graph. DALI's own class for it has no usable type annotations.
Node = Any

DALI_TYPES = {name: types.DALIDataType(number) for number, name in TYPE_NAMES.items()}


def constant(values: Any, dtype: str = "float64") -> Node:
    """Return a constant in host memory. DALI stores it in 32 bits, so it must be exact in those."""
    if dtype == "float64":
        return cast(constant(values, "float32"), dtype)
    stored_values = np.asarray(values, np.float32 if dtype == "float32" else np.int32)
    return types.Constant(stored_values, dtype=DALI_TYPES[dtype], device="cpu")


def cast(node: Node, dtype: str) -> Node:
    """Convert a node to another type. A conversion to integers rounds and saturates."""
    return fn.cast(node, dtype=DALI_TYPES[dtype])
