"""Class names, from the files that people keep them in."""

from pathlib import Path
from typing import Any

from preproc_gen.errors import InputError
from preproc_gen.files import coco_categories, parse_yaml, read_bytes, read_json


def read_labels(reference: str, folder: Path) -> list[str]:
    """Class names from the word `coco`, a text file with one a line, or a YAML or JSON file."""
    if reference == "coco":
        return list(coco_categories())
    path = folder / Path(reference).expanduser()
    if path.suffix.lower() in (".yaml", ".yml"):
        return names_in_order(parse_yaml(read_bytes(path), str(path)), str(path))
    if path.suffix.lower() == ".json":
        return names_in_order(read_json(path), str(path))
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not a text file in UTF-8. Save it as UTF-8.") from error
    names = [line.strip() for line in text.strip().splitlines()]
    if "" in names:
        raise InputError(
            f"{path} has an empty line after '{names[names.index('') - 1]}', which would shift "
            "the classes below it. Remove the line, or name that class."
        )
    return names


def names_in_order(content: Any, origin: str) -> list[str]:
    """A list of names, from a list or a mapping of class numbers, under `names` or not."""
    if isinstance(content, dict):
        content = content.get("names") or content.get("id2label") or content
    if isinstance(content, list):
        content = dict(enumerate(content))
    if isinstance(content, dict) and content and all(str(key).isdecimal() for key in content):
        if unnamed := [key for key, name in content.items() if name is None]:
            raise InputError(
                f"{origin}: class {unnamed[0]} has no name. Give it one; 'null' needs quotes."
            )
        numbered = {int(key): str(name) for key, name in content.items()}
        return [numbered.get(number, str(number)) for number in range(max(numbered) + 1)]
    raise InputError(f"{origin} has no class names. Give a list, or a mapping such as '0: cat'.")
