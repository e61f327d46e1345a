"""This module opens the specs that any release stored in a manifest or on a server.

| Format | Written by | What changed |
| 1 | 0.1 to 0.3 | |
| 2 | 0.3, for tiles and later stages | It added `tiles`, `region` and `then`. |
| 3 | 0.4 | Every key is stored, and some defaults are new. |

A spec file that a user wrote needs no migration, because no key has changed its meaning.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from pydantic import ValidationError

from preproc_gen.protocol.errors import InputError
from preproc_gen.spec.model import FORMAT, Spec

# Formats 1 and 2 left a key out when it had its default, and some keys did not exist yet. These
# values keep such a pipeline as it was, where the default of format 3 would change it.
_VALUES_BEFORE_FORMAT_3: dict[str, dict[str, object]] = {
    "model": {"fuse": False},
}


def check_format(content: Mapping[str, object], origin: str) -> None:
    """Refuse a spec or a manifest that a later release wrote."""
    file_format = str(content.get("format", FORMAT))
    if file_format.isdecimal() and int(file_format) > FORMAT:
        raise InputError(
            f"{origin} has format {file_format}, but this release reads only formats 1 to "
            f"{FORMAT}. Upgrade preproc-gen."
        )


def stored_spec(content: Mapping[str, object], origin: str) -> Spec:
    """Parse and migrate a stored spec. Its `format` stays the one that it was stored in.

    `origin` names the source in an error.
    """
    check_format(content, origin)
    migrated = deepcopy(dict(content))
    if migrated.get("format") in (1, 2):
        _migrate_to_format_3(migrated)
    try:
        return Spec.model_validate(migrated)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            f"The spec in {origin} has a key or a value that this release cannot read: {key}. "
            "Upgrade preproc-gen, or generate the pipeline again."
        ) from error


def _migrate_to_format_3(spec: dict[str, Any]) -> None:
    """Spell out the former defaults in a spec and in each of its later stages."""
    for section, values in _VALUES_BEFORE_FORMAT_3.items():
        if isinstance(spec.get(section), dict):
            spec[section] = values | spec[section]
    for stage in spec.get("then") or ():
        _migrate_to_format_3(stage)
