"""The answers that no decoder makes: a network's own outputs, and the preprocessed pixels."""

from preproc_gen.models.result_kinds.kind import ResultKind


class Outputs(ResultKind):
    name = "outputs"


class Pixels(ResultKind):
    name = "pixels"
