"""Reading the YAML, JSON and label files that users write."""

import json
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar

import rapidjson
import yaml

from preproc_gen.errors import InputError


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic, since YAML misreads 1e-3, 25.10, 0640 and `no`."""

    yaml_implicit_resolvers: ClassVar[dict] = {  # type: ignore[misc]
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key '{key.value}' appears twice; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _JsonDecoder(rapidjson.Decoder):  # type: ignore[misc]
    def start_object(self) -> list:
        return []

    def end_object(self, pairs: list[tuple[str, Any]]) -> dict:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise ValueError(f"the key '{key}' appears twice; keep one")
        return dict(pairs)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}.{hint}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not a text file in UTF-8. Save it as UTF-8.") from error


def read_json(path: Path) -> dict[str, Any]:
    data = read_bytes(path)
    decoder = _JsonDecoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)
    try:
        content = decoder(data.decode(json.detect_encoding(data)))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold one JSON object, in braces.")
    return content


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


def coco_categories() -> dict[str, int]:
    """COCO's 80 class names in training order, each with its category id."""
    return json.loads((files("model_repo_templates") / "labels" / "coco.json").read_bytes())
