"""Small building blocks for DALI graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from preproc_gen.graph.serialized import TYPE_NAMES

Node = Any

DALI_TYPES = {name: types.DALIDataType(number) for number, name in TYPE_NAMES.items()}


def constant(values: Any, dtype: str = "float64") -> Node:
    """DALI stores constants in 32 bits, so the values must be exact in float32."""
    if dtype == "float64":
        return cast(types.Constant(np.asarray(values, np.float32), device="cpu"), dtype)
    return types.Constant(np.asarray(values, np.int32), dtype=DALI_TYPES[dtype], device="cpu")


def cast(node: Node, dtype: str) -> Node:
    return fn.cast(node, dtype=DALI_TYPES[dtype])


def choose(
    condition: Node,
    if_true: Callable[..., Node],
    if_false: Callable[..., Node],
    operands: Sequence[Node],
) -> Node:
    """Send each sample through one of two branches, each called with its share of `operands`.

    A branch may use no other node, not even a `constant`: that one spans the whole batch.
    """
    # The operators behind DALI's `if`. Calling them spares AutoGraph's start-up and source access.
    halves = [fn._conditional.split(operand, predicate=condition) for operand in operands]
    return fn._conditional.merge(
        if_true(*(half[0] for half in halves)),
        if_false(*(half[1] for half in halves)),
        predicate=condition,
    )
