"""Finding the operators that may return an earlier request's data.

Triton runs DALI's older executor. There, an operator whose output shares its input's memory reads
the memory of an earlier run if it follows a conditional's split or merge, and the sample is a
little larger than the one before. The newer executor does not, and a copy in between cures it.
"""

from preproc_gen.engines.dali import serialized
from preproc_gen.spec.model import Spec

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


def first_release_has_them(spec: Spec) -> bool:
    """For a server whose graph cannot be read. That release branched on a file's format, on the
    order of Pillow 13's passes, and on the route through a linear resize on the CPU."""
    resize, pad = spec.resize, spec.pad
    if spec.input == "encoded" or resize.mode == "none":
        return spec.input == "encoded"
    if resize.filter == "pillow_bicubic":
        # One grey at the bottom and right of a fixed canvas was added through a reshape.
        one_grey = pad.border == "constant" and len(set(spec.fill)) == 1 and not pad.after_normalize
        plain = not spec.per_request and spec.tensor.color == "rgb" and -1 not in spec.canvas
        return spec.pads and pad.sides == "one-sided" and one_grey and plain
    sized_by_dali = (resize.rounding, resize.mode, resize.upscale) == ("dali", "not_larger", True)
    one_route = spec.crop or (sized_by_dali and "size" not in spec.per_request)
    return spec.serving.device == "cpu" and resize.filter == "opencv_linear" and not one_route
