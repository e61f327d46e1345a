"""Small building blocks for DALI graphs."""

from typing import Any

import numpy as np
from nvidia.dali import fn, types

from preproc_gen.build.engines.dali.serialized import TYPE_NAMES

Node = Any

DALI_TYPES = {name: types.DALIDataType(number) for number, name in TYPE_NAMES.items()}


def constant(values: Any, dtype: str = "float64") -> Node:
    """DALI stores constants in 32 bits, so the values must be exact in float32."""
    if dtype == "float64":
        return cast(types.Constant(np.asarray(values, np.float32), device="cpu"), dtype)
    return types.Constant(np.asarray(values, np.int32), dtype=DALI_TYPES[dtype], device="cpu")


def cast(node: Node, dtype: str) -> Node:
    return fn.cast(node, dtype=DALI_TYPES[dtype])
