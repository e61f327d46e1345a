"""This module describes the results that need no decoder: raw outputs and preprocessed pixels."""

from preproc_gen.models.result_kinds.kind import ResultKind


class Outputs(ResultKind):
    """Stands for a network's raw outputs, which pass through unchanged."""

    name = "outputs"


class Pixels(ResultKind):
    """Stands for the preprocessed tensor of a pipeline that has no network."""

    name = "pixels"
