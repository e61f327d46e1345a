"""The answers that no decoder makes: a network's own outputs, and the preprocessed pixels."""

from preproc_gen.models.result_kinds.kind import AnswerKind


class Outputs(AnswerKind):
    name = "outputs"


class Pixels(AnswerKind):
    name = "pixels"
