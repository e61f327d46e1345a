"""Finding the operators that may return an earlier request's data.

Triton runs DALI's older executor. There, an operator whose output shares its input's memory reads
the memory of an earlier run if it follows a conditional's split or merge, and the sample is a
little larger than the one before. The newer executor does not, and a copy in between cures it.
"""

from preproc_gen.build.engines.dali import serialized

_SHARING = {"Reshape", "Reinterpret", "ExpandDims", "Squeeze", "SubscriptDimCheck", "PerFrame"}
_CONDITIONAL = {"conditional__Split", "conditional__Merge"}


def stale_reads(model: bytes) -> list[str]:
    """The kinds of those operators, one entry for each."""
    branched: set[str] = set()
    found = []
    for operator in serialized.parse(model).operators:
        kind = operator.name.lstrip("_")
        # Further inputs are arguments, whose memory is not shared.
        if kind in _SHARING and operator.inputs[0].name in branched:
            found.append(kind)
        elif kind in _CONDITIONAL:
            branched.update(edge.name for edge in operator.outputs)
    return found
