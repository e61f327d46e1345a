"""This module matches a text recogniser's dictionary with the classes that the network scores.

CTC adds one class, the blank, which stands for no character. PaddleOCR puts it first, TensorFlow
puts it last, and some dictionaries have a line for it. PaddleOCR may also add a space as the last
class. A wrong match shifts every character, so a case that is not clear is refused.
"""

import re
from collections.abc import Sequence

from preproc_gen.protocol.errors import InputError

# This matches an entry that names the blank: "", "<blank>", "[CTCblank]", "<blk>" and the like.
_BLANK_NAME = re.compile(r"|[<\[]?(ctc[ _-]?)?(blank|blk)[>\]]?|[<\[](ctc|eps|epsilon)[>\]]", re.I)
_SPACE_NAME = re.compile(r"[<\[](space|sp)[>\]]", re.I)


def without_numbers(entries: Sequence[str]) -> tuple[str, ...]:
    """Remove the numbers from a table of tokens, whose lines are "<blk> 0", "a 1" and so on.

    Entries that are not numbered in this way are returned unchanged.
    """
    tokens = []
    for number, entry in enumerate(entries):
        match = re.fullmatch(rf"(?:(.+?)[ \t]+)?{number}", entry)
        if not match or (number == 0 and not match[1]):
            return tuple(entries)
        # A line with only a number is the space's: its token was stripped when the file was read.
        tokens.append(match[1] or " ")
    return tuple(tokens)


def find_blank(
    entries: Sequence[str],
    class_count: int | None,
    explicit: int | None,
    observed: int | None,
    model_name: str,
) -> int:
    """Return the number of the class that is the blank. Raises InputError.

    Args:
        entries: The dictionary.
        class_count: How many classes the network scores, if its output's shape says so.
        explicit: The user's model.blank. A negative number counts from the last class.
        observed: The class that the network returned at most steps of images without text.
        model_name: The network's file, for messages.
    """
    named_blank = _named_blank(entries)
    count_with_blank = len(entries)
    if named_blank is None:
        count_with_blank += 1
    count = class_count or count_with_blank
    mismatch = (
        f"The dictionary has {len(entries)} characters, but {model_name} scores {count} classes."
    )
    if count == len(entries) and named_blank is None and explicit is None:
        raise InputError(
            f"{mismatch} One class must be the CTC blank. If a line of the dictionary stands for "
            "it, set model.blank to that line's number, counted from 0. Otherwise, give the "
            "dictionary that the model was trained with."
        )
    count_with_blank_and_space = count_with_blank + 1
    if not len(entries) <= count <= count_with_blank_and_space:
        raise InputError(
            f"{mismatch} It must have a line for each class, except for the blank and a last "
            "class for the space. Give the dictionary that the model was trained with."
        )

    if explicit is not None:
        if not -count <= explicit < count:
            raise InputError(
                f"model.blank is {explicit}, but {model_name} has the classes 0 to {count - 1}. "
                "Set it to 0 for the first class, or to -1 for the last."
            )
        blank = explicit % count
        if named_blank is not None and named_blank != blank:
            raise InputError(
                f"model.blank is {explicit}, but the dictionary has '{entries[named_blank]}' as "
                f"class {named_blank}. Remove model.blank, or remove that line."
            )
        return blank

    expected = named_blank or 0
    if observed in (None, expected):
        return expected
    if named_blank is None and observed == len(entries) and count == count_with_blank:
        # The blank comes after the dictionary, as in TensorFlow.
        return len(entries)
    raise InputError(
        f"The CTC blank should be class {expected}, but {model_name} returns class {observed} "
        "for images without text. Set model.blank to the blank's class. If the model has other "
        "extra classes, add a line for each to the dictionary."
    )


def characters_by_class(entries: Sequence[str], class_count: int | None, blank: int) -> list[str]:
    """Return the character of each class, with "" for the blank."""
    characters = [" " if _SPACE_NAME.fullmatch(entry) else entry for entry in entries]
    if class_count == len(entries) or _named_blank(entries) == blank:
        characters[blank] = ""
    elif blank > len(entries):
        # The class for the space comes between the dictionary and the blank.
        characters += [" ", ""]
    else:
        characters.insert(blank, "")
    return characters


def _named_blank(entries: Sequence[str]) -> int | None:
    """Return the number of the entry that names the blank, if there is one."""
    for number, entry in enumerate(entries):
        # In the middle of a dictionary of words, "blank" is only a word.
        is_plain_word = entry.isalpha() and 0 < number < len(entries) - 1
        if _BLANK_NAME.fullmatch(entry) and not is_plain_word:
            return number
    return None
