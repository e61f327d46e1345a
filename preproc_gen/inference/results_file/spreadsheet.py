"""This module keeps text as text when a spreadsheet opens a CSV file.

A spreadsheet runs "=1+1" as a formula, and turns "007" into 7 and "1-2" into a date, even inside
quotes. It leaves a cell alone if the cell begins with an apostrophe.
"""

import re
import unicodedata

# These begin a formula or an error value. The apostrophe is here so that escaping is reversible.
_SPECIAL_FIRST_CHARACTERS = tuple("=+-@#'")
# The only words that can be part of a number, a date or a time.
_WORD_IN_A_VALUE = re.compile(
    r"e|t|z|[ap]m?|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?|[年月日]"
)


def _would_be_converted(text: str) -> bool:
    # Spreadsheets also accept the full-width forms of signs and digits.
    plain = unicodedata.normalize("NFKC", text).strip().lower()
    if text.startswith(("\t", "\r", "\n")) or plain.startswith(_SPECIAL_FIRST_CHARACTERS):
        return True
    if plain in ("true", "false"):
        return True
    # A word is a run of letters, in any script.
    words = re.findall(r"[^\W\d_]+", plain)
    has_digit = bool(re.search(r"\d", plain))
    return has_digit and all(map(_WORD_IN_A_VALUE.fullmatch, words))


def escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run or convert."""
    return f"'{text}" if _would_be_converted(text) else text


def unescape(cell: str) -> str:
    """Return the text that `escape` was given."""
    return cell.removeprefix("'")
