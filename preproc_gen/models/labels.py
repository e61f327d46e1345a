"""Class names, from the files that people keep them in."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from preproc_gen.protocol.errors import InputError, warn
from preproc_gen.spec.files import coco_categories, parse_yaml, read_any_json, read_bytes, read_text

_MOST_CLASSES = 100_000
_WORDNET_ID = r"n\d{8}"


def read_labels(reference: str, folder: Path) -> list[str]:
    """Class names from a known set, a text file with one a line, or a YAML or JSON file."""
    if reference == "coco":
        return list(coco_categories())
    if reference == "coco91":
        by_id = {number: name for name, number in coco_categories().items()}
        return names_in_order(by_id, reference)
    if reference == "imagenet":
        known = files("model_repo_templates") / "labels" / "imagenet.txt"
        return known.read_text("utf-8").splitlines()
    path = folder / Path(reference).expanduser()
    if path.suffix.lower() in (".yaml", ".yml"):
        return names_in_order(parse_yaml(read_bytes(path), str(path)), str(path))
    if path.suffix.lower() == ".json":
        return names_in_order(read_any_json(path), str(path))
    text = read_text(path)
    if all(len(line) == 1 for line in re.split(r"\r?\n", text.strip("\r\n"))):
        # A recogniser's dictionary, in which a space is a character too.
        return re.split(r"\r?\n", text.strip("\r\n"))
    names = [line.strip() for line in text.strip().splitlines()]
    if not names:
        raise InputError(f"{path} is empty. Give one class name a line.")
    if "" in names:
        raise InputError(
            f"{path} has an empty line after '{names[names.index('') - 1]}', which would shift "
            "the classes below it. Remove the line, or name that class."
        )
    return _by_their_numbers(names, path) or _without_ids(names, str(path))


def _by_their_numbers(lines: list[str], path: Path) -> list[str] | None:
    """None unless the lines are numbered. Names such as '30 km/h' are too far apart for that."""
    found = [
        re.fullmatch(r"(\d{1,6})(?:[:,;.)]\s*(?!\d)|[:,;]\s*|\s+)(\S.*)", line) for line in lines
    ]
    numbered = [(int(each[1]), each[2].strip("'\",")) for each in found if each]
    numbers, names = [number for number, _ in numbered], [name for _, name in numbered]
    if len(numbered) < len(lines) or max(numbers) > 2 * len(lines) or min(numbers) > 1:
        return None
    if len(lines) > 1 and len(set(names)) == 1:
        return None
    _check_numbers(numbers, str(path))
    if min(numbers) == 1:
        raise InputError(
            f"{path} numbers its lines from 1, so '{names[0]}' may be the model's class 0 or 1. "
            "Number them as the model does, with a line for 0; or, if the numbers are part of the "
            "names, give those as a JSON list."
        )
    warn(f"The numbers in {path} are read as the classes' own, and not as part of their names.")
    by_number = dict(zip(numbers, _without_ids(names, str(path)), strict=True))
    return names_in_order(by_number, str(path))


def _without_ids(names: list[str], origin: str) -> list[str]:
    """A synset is an id and its synonyms, of which the first is the name."""
    synsets = [re.match(rf"{_WORDNET_ID}[\s:,]+([^,]+)", name) for name in names]
    if not any(synsets):
        return names
    for name, found in zip(names, synsets, strict=True):
        if not found and "background" not in name.lower():
            raise InputError(
                f"{origin}: '{name}' is not a synset like the other lines, and would shift the "
                "classes below it. Remove it, or give it an id."
            )
    return [found[1].strip() if found else name for name, found in zip(names, synsets, strict=True)]


def _name_in(entry: Any, number: Any, origin: str) -> str:
    """From a name, or from an [id, name] pair."""
    if isinstance(entry, list | tuple) and len(entry) == 2 and isinstance(entry[1], str):
        if str(entry[0]).isdecimal() and int(entry[0]) != int(number):
            raise InputError(
                f"{origin}: class {number} has the id {entry[0]}, so its number is unclear. "
                "Give a mapping such as '0: cat'."
            )
        is_synset = re.fullmatch(_WORDNET_ID, str(entry[0]))
        return entry[1].replace("_", " ") if is_synset else entry[1]
    if isinstance(entry, list | tuple | dict):
        raise InputError(f"{origin}: class {number} is neither a name nor [id, name]. Correct it.")
    return str(entry)


def _is_numbered_pair(entry: Any) -> bool:
    return isinstance(entry, list) and len(entry) == 2 and str(entry[0]).isdecimal()


def _check_numbers(keys: list[Any], origin: str) -> None:
    seen = set()
    for key in keys:
        number = float(key)
        if number >= max(_MOST_CLASSES, len(keys)):
            raise InputError(
                f"{origin}: {str(key)[:20]} is too large to be a class's number. Number the "
                "classes as the model does, from 0."
            )
        if number in seen:
            raise InputError(f"{origin}: class {number:g} appears twice. Keep one.")
        seen.add(number)


def names_in_order(content: Any, origin: str) -> list[str]:
    """A list of names, from a list or a mapping of class numbers, under `names` or not."""
    if isinstance(content, dict):
        content = content.get("names") or content.get("id2label") or content
    if isinstance(content, list) and content and all(map(_is_numbered_pair, content)):
        _check_numbers([number for number, _ in content], origin)
        content = dict(content)
    elif isinstance(content, list):
        content = dict(enumerate(content))
    if isinstance(content, dict) and content and all(str(key).isdecimal() for key in content):
        if unnamed := [key for key, name in content.items() if name is None]:
            raise InputError(
                f"{origin}: class {unnamed[0]} has no name. Give it one; 'null' needs quotes."
            )
        _check_numbers(list(content), origin)
        numbered = {int(key): _name_in(name, key, origin) for key, name in content.items()}
        return [numbered.get(each, str(each)) for each in range(max(numbered) + 1)]
    raise InputError(f"{origin} has no class names. Give a list, or a mapping such as '0: cat'.")
