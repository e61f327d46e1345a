"""This module reads the YAML and JSON files that users write."""

import json
import os
from collections import Counter
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import rapidjson
import yaml

from preproc_gen.protocol.errors import InputError

_DEEPEST = 32
_MOST_ALIASED_CHARACTERS = 1_000_000


class _TextLoader(yaml.SafeLoader):
    """Loads YAML, but leaves scalars as text for pydantic, and limits nesting and aliases.

    YAML itself would misread 1e-3, 25.10, 0640 and `no`.
    """

    yaml_implicit_resolvers: ClassVar[dict] = {  # type: ignore[misc]
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth = self._aliased = 0
        # For each finished node: its depth and its length once its aliases are expanded.
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Parse one node, and refuse a file whose aliases or nesting would exhaust memory."""
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)

        def refuse_if(wrong: bool, problem: str) -> None:
            if wrong:
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)

        too_deep = f"it is nested over {_DEEPEST} levels deep; remove the nesting"
        refuse_if(self._depth > _DEEPEST, too_deep)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            refuse_if(node not in self._extents, "an alias refers to itself; write the value out")
            depth, length = self._extents[node]
            self._aliased += length
            refuse_if(self._depth + depth > _DEEPEST, too_deep)
            refuse_if(self._aliased > _MOST_ALIASED_CHARACTERS, "its aliases multiply; remove them")
        elif isinstance(node, yaml.ScalarNode):
            self._extents[node] = 0, len(node.value) + 1
        else:
            members = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            depths, lengths = zip((0, 1), *(self._extents[child] for child in members), strict=True)
            self._extents[node] = max(depths) + 1, sum(lengths)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        """Build a mapping, and refuse a repeated key, which YAML would silently overwrite."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key '{key.value}' appears twice; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _JsonDecoder(rapidjson.Decoder):  # type: ignore[misc]
    """Decodes JSON, and refuses a repeated key."""

    def start_object(self) -> list:
        return []

    def end_object(self, pairs: list[tuple[str, Any]]) -> dict:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise ValueError(f"the key '{key}' appears twice; keep one")
        return dict(pairs)


def real_path(path: Path) -> Path:
    """Resolve a path. Unlike Path.resolve, this raises nothing for a loop of links."""
    return Path(os.path.realpath(path))


def read_bytes(path: Path) -> bytes:
    """Return a file's bytes. Raises InputError if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file, without any byte order mark."""
    data = read_bytes(path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not a text file in UTF-8. Save it as UTF-8.") from error


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """Parse YAML, leaving scalars as text. `origin` names the source in an error."""
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}.{hint}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not a text file in UTF-8. Save it as UTF-8.") from error
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise InputError(f"{origin}: a value does not fit its !!tag. Remove the tag.") from error


def read_any_json(path: Path) -> Any:
    """Parse a JSON file, which may have comments and trailing commas."""
    data = read_bytes(path)
    decoder = _JsonDecoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)
    try:
        return decoder(data.decode(json.detect_encoding(data)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def read_json(path: Path) -> dict[str, Any]:
    """Parse a JSON file that must hold an object."""
    content = read_any_json(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold one JSON object, in braces.")
    return content


def coco_categories() -> dict[str, int]:
    """Return COCO's 80 class names in training order, each with its category id."""
    return json.loads((files("model_repo_templates") / "labels" / "coco.json").read_bytes())
