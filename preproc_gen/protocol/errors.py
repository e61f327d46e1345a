"""This module defines the errors and notes for users. Each error carries an exit status."""

import difflib
import warnings
from collections.abc import Iterable, Sequence

# The exit status of a check, such as `verify`, that ran to its end and found a difference.
MISMATCH_STATUS = 1

# The server's error for a bad image begins with these words. The SDK looks for them to tell a bad
# image from a failure of the server.
REFUSED = "image refused: "

_MAX_LISTED_ITEMS = 5


class PreprocGenError(Exception):
    """This is the base class of every error that this package raises on purpose."""

    exit_status = 3


class InputError(PreprocGenError, ValueError):
    """A setting, an argument or a file is wrong. The command line exits with status 2."""

    exit_status = 2


class SetupError(PreprocGenError):
    """This machine lacks something, such as a package. The exit status is 3."""


class ServerError(PreprocGenError):
    """The server is absent, lacks the model, or failed. The exit status is 3."""


class ImageError(InputError):
    """One image could not be processed.

    Attributes:
        index: The image's position among the inputs of the call.
        source: The image's path, or a description of it.
        reason: What is wrong with the image.
    """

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
    """Marks a note that is a warning, in the list of notes that a function returns."""


class Reasoning(str):
    """Marks a note that explains a choice. The command line shows it only under --verbose."""


def warn(message: str) -> None:
    """Issue an InputWarning, which the command line prints once."""
    warnings.warn(message, InputWarning, stacklevel=2)


def listing(items: Sequence[object]) -> str:
    """Return the first five items as text, and how many more there are."""
    shown = ", ".join(map(str, items[:_MAX_LISTED_ITEMS]))
    hidden_count = len(items) - _MAX_LISTED_ITEMS
    return f"{shown} and {hidden_count} more" if hidden_count > 0 else shown


def suggest(word: str, valid: Iterable[str]) -> str:
    """Return a sentence that names the nearest valid word, or all of them if none is near."""
    names = list(valid)
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Use one of: {', '.join(names)}."
