"""This module defines the errors and notes for users. Each error carries an exit status."""

import difflib
import warnings
from collections.abc import Iterable, Sequence

MISMATCH_STATUS = 1

# A server begins each refusal of an image with these words, so the SDK can tell it from a fault.
REFUSED = "image refused: "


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
    shown = ", ".join(map(str, items[:5]))
    return f"{shown} and {len(items) - 5} more" if items[5:] else shown


def suggest(word: str, valid: Iterable[str]) -> str:
    """Return a sentence that names the nearest valid word, or all of them if none is near."""
    names = list(valid)
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Use one of: {', '.join(names)}."
