"""Errors that a user can act on. Each carries the exit status of the CLI."""

import difflib
import warnings
from collections.abc import Iterable, Sequence

MISMATCH_STATUS = 1

# Opens the message of every refusal made inside a server, so the SDK can tell it from a fault.
REFUSED = "image refused: "


class PreprocGenError(Exception):
    """The base of every error that this package raises on purpose."""

    exit_status = 3


class InputError(PreprocGenError, ValueError):
    """A setting, argument or file is wrong."""

    exit_status = 2


class SetupError(PreprocGenError):
    """This machine lacks something."""


class ServerError(PreprocGenError):
    """The server is absent, lacks the model, or failed."""


class ImageError(InputError):
    """One image could not be processed. `index` is its place among the inputs."""

    def __init__(self, index: int, source: str, reason: str) -> None:
        super().__init__(index, source, reason)
        self.index = index
        self.source = source
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"


class InputWarning(UserWarning):
    """Part of an input was left out or reinterpreted, or a setting has no effect."""


class WarningNote(str):
    """Among the notes that a job returns, one that is a warning."""


class Reasoning(str):
    """Marks a note that explains a choice. The command line shows it only under --verbose."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)


def listing(items: Sequence[object]) -> str:
    shown = ", ".join(map(str, items[:5]))
    return f"{shown} and {len(items) - 5} more" if items[5:] else shown


def suggest(word: str, valid: Iterable[str]) -> str:
    """Name the nearest valid word, or list them all when none is near."""
    names = list(valid)
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Use one of: {', '.join(names)}."
