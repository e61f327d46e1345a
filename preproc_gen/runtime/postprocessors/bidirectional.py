"""This module puts a line with right-to-left text into logical order, the order of reading.

A recogniser returns characters as they lie in the picture, from the left. Arabic and Hebrew must
be reversed, but the numbers and Latin words among them must not. This undoes the Unicode
bidirectional algorithm for a line with no control characters.
"""

import re
import unicodedata
from collections.abc import Sequence

# The patterns below match a string that has one of these letters for each character: L and R for
# the letters of each direction, D for a digit, S for a separator inside a number, T for a sign
# such as % or $, and N for anything else.
_LETTER_BY_BIDI_CLASS = {
    "L": "L",
    "R": "R",
    "AL": "R",
    "EN": "D",
    "AN": "D",
    "CS": "S",
    "ES": "S",
    "ET": "T",
}
_NUMBER, _LATIN_WORDS = "D(?:S?D)*T*", "L(?:[^R]*[LD])?T*"
# These two patterns split right-to-left text into runs, each of which keeps its inner order: Latin
# words, a number, or any single character. A sign to the left of a number is part of that number
# in Hebrew, but not in Arabic.
_HEBREW_RUN = re.compile(f"(?:T*{_NUMBER})?{_LATIN_WORDS}|T*{_NUMBER}|.")
_ARABIC_RUN = re.compile(f"(?:{_NUMBER})?{_LATIN_WORDS}|{_NUMBER}|.")
_RIGHT_TO_LEFT_WORDS = re.compile("R(?:[^L]*R)?")
_OPENING, _CLOSING = "([{<\u00ab", ")]}>\u00bb"
_MIRRORED = dict(zip(_OPENING + _CLOSING, _CLOSING + _OPENING, strict=True))


def is_right_to_left(text: Sequence[str]) -> bool:
    """Return whether this text is mainly in a right-to-left script."""
    classes = _direction_classes(text)
    # Right-to-left letters count double. Latin words and names are common in Arabic and Hebrew
    # text, and have more letters than the words around them.
    return 2 * classes.count("R") > classes.count("L")


def in_logical_order(characters: Sequence[str]) -> str:
    """Join the characters of one line, given from left to right, in logical order.

    A character is one entry of the dictionary, and may have several code points.
    """
    classes = _direction_classes(characters)
    if "R" not in classes:
        return "".join(characters)
    letters = re.sub("[^LR]", "", classes)
    if letters[0] == letters[-1]:
        # A line that begins and ends with letters of one direction has that direction.
        reads_from_right = letters[0] == "R"
    else:
        reads_from_right = is_right_to_left(characters)
    if reads_from_right:
        return "".join(_reverse_right_to_left(characters))
    ordered = list(characters)
    for run in _RIGHT_TO_LEFT_WORDS.finditer(classes):
        start, end = run.span()
        ordered[start:end] = _reverse_right_to_left(characters[start:end])
    return "".join(ordered)


def _direction_classes(characters: Sequence[str]) -> str:
    """Return a string that has one of the letters L, R, D, S, T and N for each character."""
    bidi_classes = (unicodedata.bidirectional(character[0]) for character in characters)
    return "".join(_LETTER_BY_BIDI_CLASS.get(bidi_class, "N") for bidi_class in bidi_classes)


def _reverse_right_to_left(characters: Sequence[str]) -> list[str]:
    """Reverse right-to-left text, and keep the order inside each number and each Latin run."""
    is_arabic = any(unicodedata.bidirectional(character[0]) == "AL" for character in characters)
    pattern = _ARABIC_RUN if is_arabic else _HEBREW_RUN
    matches = pattern.finditer(_direction_classes(characters))
    runs = [characters[match.start() : match.end()] for match in matches]
    runs.reverse()
    # Brackets are drawn mirrored in such text. Some recognisers return the shape that they see,
    # and others the bracket that is meant. If a closing bracket comes first, they must be swapped.
    brackets = [run[0] for run in runs if len(run) == 1 and run[0] in _MIRRORED]
    if len(brackets) > 1 and brackets[0] in _CLOSING and brackets[-1] in _OPENING:
        runs = [[_MIRRORED.get(run[0], run[0])] if len(run) == 1 else run for run in runs]
    return [character for run in runs for character in run]
