"""This module finds the operators in a graph that may return an earlier request's data.

Some operators use their input's memory for their output. Under DALI's older executor, which Triton
runs, such an operator can read an earlier run's data if it follows a conditional's split or merge.
That happens when a sample is a little larger than the one before.

Generated graphs have no conditionals. Graphs from version 0.1 do, and this check lets `serve` and
`verify` reject them.
"""

from preproc_gen.build.engines.dali import serialized

_SHARING = {"Reshape", "Reinterpret", "ExpandDims", "Squeeze", "SubscriptDimCheck", "PerFrame"}
_CONDITIONAL = {"conditional__Split", "conditional__Merge"}


def stale_reads(model: bytes) -> list[str]:
    """Return the type of each operator that shares memory with the output of a conditional."""
    conditional_outputs: set[str] = set()
    affected = []
    for operator in serialized.parse(model).operators:
        kind = operator.name.lstrip("_")
        # Further inputs are arguments, whose memory is not shared.
        if kind in _SHARING and operator.inputs[0].name in conditional_outputs:
            affected.append(kind)
        elif kind in _CONDITIONAL:
            conditional_outputs.update(edge.name for edge in operator.outputs)
    return affected
