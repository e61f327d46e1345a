"""Specs that were resolved earlier, in a manifest or on a server."""

from collections.abc import Mapping

from pydantic import ValidationError

from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.tensors import SPEC_FORMAT, STAGED_FORMAT
from preproc_gen.spec.model import Spec


def check_format(content: Mapping[str, object], origin: str) -> None:
    found = str(content.get("format", SPEC_FORMAT))
    if found.isdecimal() and int(found) > STAGED_FORMAT:
        raise InputError(
            f"{origin} has format {found}, and this release reads up to format {STAGED_FORMAT}. "
            "Upgrade preproc-gen."
        )


def stored_spec(content: Mapping[str, object], origin: str) -> Spec:
    """A spec that was resolved earlier, from a manifest or a server."""
    check_format(content, origin)
    try:
        return Spec.model_validate(content)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            f"The spec in {origin} has a field that this release cannot read ({field}). "
            "Upgrade preproc-gen, or generate the pipeline again."
        ) from error
