"""This module compares a result of the SDK with the reference implementation."""

from dataclasses import astuple

from preproc_gen.checks.verify.cases import Case
from preproc_gen.checks.verify.comparison import Output, compare
from preproc_gen.reference.decode import decode
from preproc_gen.spec.model import Spec


def is_right(client, file, result, **requested):
    """Return whether a result of the SDK equals the reference for this file."""
    spec = Case("", file, **requested).spec(Spec.model_validate(client.spec))
    output = Output(result.pixels, astuple(result.geometry)[:8], result.mask)
    return compare(spec, decode(file), output).ok
