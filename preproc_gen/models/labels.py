"""This module reads class names, and the dictionaries of text recognisers, from users' files."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from preproc_gen.protocol.errors import InputError, warn
from preproc_gen.spec.files import coco_categories, parse_yaml, read_any_json, read_bytes, read_text

_MAX_CLASSES = 100_000
_WORDNET_ID = r"n\d{8}"
# This matches "3 cat", "3: cat", "3) cat" and the like, but not "3.5 inch disk".
_NUMBERED_LINE = re.compile(r"(\d{1,6})(?:[:,;.)]\s*(?!\d)|[:,;]\s*|\s+)(\S.*)")


def read_labels(reference: str, folder: Path) -> list[str]:
    """Return the name of each class, in the order of their numbers. Raises InputError.

    Args:
        reference: "coco", "coco91", "imagenet", or the path of a text, YAML or JSON file.
        folder: Where a relative path begins.
    """
    if reference == "coco":
        return list(coco_categories())
    if reference == "coco91":
        name_by_id = {number: name for name, number in coco_categories().items()}
        return names_in_order(name_by_id, reference)
    if reference == "imagenet":
        packaged = files("model_repo_templates") / "labels" / "imagenet.txt"
        return packaged.read_text("utf-8").splitlines()
    path = folder / Path(reference).expanduser()
    if path.suffix.lower() in (".yaml", ".yml"):
        return names_in_order(parse_yaml(read_bytes(path), str(path)), str(path))
    if path.suffix.lower() == ".json":
        return names_in_order(read_any_json(path), str(path))
    return _read_text_file(path)


def _read_text_file(path: Path) -> list[str]:
    """Read a file that has one class name, or one character, on each line."""
    text = read_text(path)
    # `splitlines` would also split at characters that a dictionary may hold, such as U+2028.
    lines = re.split(r"\r\n|\r|\n", text.rstrip("\r\n"))
    is_dictionary = _is_dictionary(lines)
    if is_dictionary:
        names = _dictionary_entries(lines)
    else:
        names = [line.strip() for line in text.strip().splitlines()]
    if not any(names):
        raise InputError(f"{path} is empty. Write one class name on each line.")
    if "" in names:
        index = names.index("")
        place = f"after '{names[index - 1]}'" if index else "at its start"
        advice = ", write <blank> or <space> on it" if is_dictionary else ""
        raise InputError(
            f"{path} has an empty line {place}, which would shift the classes below it. Remove "
            f"the line{advice}, or name that class."
        )
    if is_dictionary:
        return names
    return _names_by_number(names, path) or _without_wordnet_ids(names, str(path))


def _dictionary_entries(lines: list[str]) -> list[str]:
    """Remove the spaces around each entry. A line of only spaces stands for the space character."""
    # Blank lines at the end of the file are dropped, unless they hold exactly one space.
    while len(lines) > 1 and len(lines[-1]) != 1 and not lines[-1].strip(" \t"):
        lines = lines[:-1]
    return [line.strip(" \t") or line[:1] for line in lines]


def _is_dictionary(lines: list[str]) -> bool:
    """Return whether these lines are a recogniser's characters, in which a space counts too."""
    entries = [line.strip(" \t") for line in lines if line.strip(" \t")]
    single_characters = [entry for entry in entries if len(entry) == 1]
    has_space_entry = any(len(line) == 1 and line.isspace() for line in lines[:-1])
    return has_space_entry or len(single_characters) > len(entries) / 2


def _names_by_number(lines: list[str], path: Path) -> list[str] | None:
    """Return the names of lines such as "0 cat", or None if the lines are not numbered."""
    matches = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    if len(matches) < len(lines):
        return None
    numbers = [int(match[1]) for match in matches]
    names = [match[2].strip("'\",") for match in matches]
    # In names such as "30 km/h" or "1 star", the numbers are far apart or the words are all equal.
    are_far_apart = max(numbers) > 2 * len(lines) or min(numbers) > 1
    have_equal_words = len(lines) > 1 and len(set(names)) == 1
    if are_far_apart or have_equal_words:
        return None
    _check_numbers(numbers, str(path))
    if min(numbers) == 1:
        raise InputError(
            f"{path} numbers its lines from 1, so '{names[0]}' may be the model's class 0 or 1. "
            "Number them as the model does, with a line for 0. If the numbers are part of the "
            "names, give the names as a JSON list."
        )
    warn(f"The numbers in {path} are read as class numbers, and not as part of the names.")
    name_by_number = dict(zip(numbers, _without_wordnet_ids(names, str(path)), strict=True))
    return names_in_order(name_by_number, str(path))


def _without_wordnet_ids(lines: list[str], origin: str) -> list[str]:
    """Return the first name of each synset, such as "tench" for "n01440764 tench, Tinca tinca"."""
    synsets = [re.match(rf"{_WORDNET_ID}[\s:,]+([^,]+)", line) for line in lines]
    if not any(synsets):
        return lines
    names = []
    for line, synset in zip(lines, synsets, strict=True):
        if not synset and "background" not in line.lower():
            raise InputError(
                f"{origin}: '{line}' has no WordNet id, unlike the other lines, and would shift "
                "the classes below it. Remove it, or give it an id."
            )
        names.append(synset[1].strip() if synset else line)
    return names


def names_in_order(content: Any, origin: str) -> list[str]:
    """Return the class names in parsed YAML or JSON. Raises InputError.

    The content is a list of names or of [id, name] pairs, or a mapping from class numbers. It may
    lie under the key `names` or `id2label`. A class that a mapping skips is named by its number.
    """
    if isinstance(content, dict):
        content = content.get("names") or content.get("id2label") or content
    if isinstance(content, list) and content and all(map(_is_numbered_pair, content)):
        _check_numbers([number for number, _ in content], origin)
        content = dict(content)
    elif isinstance(content, list):
        content = dict(enumerate(content))
    is_mapping = isinstance(content, dict) and all(str(key).isdecimal() for key in content)
    if not content or not is_mapping:
        raise InputError(
            f"{origin} has no class names. Give a list, or a mapping such as '0: cat'."
        )
    _check_numbers(list(content), origin)
    name_by_number = {int(key): _name_in(entry, key, origin) for key, entry in content.items()}
    return [name_by_number.get(number, str(number)) for number in range(max(name_by_number) + 1)]


def _is_numbered_pair(entry: Any) -> bool:
    return isinstance(entry, list) and len(entry) == 2 and str(entry[0]).isdecimal()


def _name_in(entry: Any, number: Any, origin: str) -> str:
    """Return the name of one class, from a plain name or from an [id, name] pair."""
    if entry is None:
        raise InputError(
            f"{origin}: class {number} has no name. Give it one. The name 'null' needs quotes."
        )
    if not isinstance(entry, list | tuple | dict):
        return str(entry)
    if isinstance(entry, dict) or len(entry) != 2 or not isinstance(entry[1], str):
        raise InputError(
            f"{origin}: class {number} is neither a name nor an [id, name] pair. Write it as one."
        )
    identifier, name = str(entry[0]), entry[1]
    if identifier.isdecimal() and int(identifier) != int(number):
        raise InputError(
            f"{origin}: class {number} has the id {identifier}, so its number is unclear. "
            "Give a mapping such as '0: cat'."
        )
    return name.replace("_", " ") if re.fullmatch(_WORDNET_ID, identifier) else name


def _check_numbers(keys: list[Any], origin: str) -> None:
    """Refuse class numbers that appear twice, or that are too large to be a model's classes."""
    seen = set()
    for key in keys:
        # Unlike `int`, `float` takes a number with any count of digits.
        number = float(key)
        if number >= max(_MAX_CLASSES, len(keys)):
            raise InputError(
                f"{origin}: {str(key)[:20]} is too large to be a class number. Number the "
                "classes as the model does, from 0."
            )
        if number in seen:
            raise InputError(f"{origin}: class {number:g} appears twice. Keep one.")
        seen.add(number)
