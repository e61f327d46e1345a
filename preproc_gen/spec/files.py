"""This module reads the YAML and JSON files that users write."""

import json
import os
from collections import Counter
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import rapidjson
import yaml

from preproc_gen.protocol.errors import InputError

_MAX_DEPTH = 32
_MAX_ALIASED_CHARACTERS = 1_000_000


class _ExpandedSize(NamedTuple):
    """Holds the size that a YAML node has once its aliases are expanded."""

    depth: int
    characters: int


class _TextLoader(yaml.SafeLoader):
    """Loads YAML, but leaves scalars as text for pydantic, and limits nesting and aliases.

    YAML itself would misread 1e-3, 25.10, 0640 and `no`.
    """

    # Of PyYAML's rules for guessing a scalar's type, only those for null and `<<` are kept.
    yaml_implicit_resolvers: ClassVar[dict] = {  # type: ignore[misc]
        first_character: [
            (tag, pattern) for tag, pattern in rules if tag.endswith((":null", ":merge"))
        ]
        for first_character, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._aliased_characters = 0
        # A node is added here when it has been parsed to its end.
        self._sizes: dict[yaml.Node, _ExpandedSize] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Parse one node, and refuse a file whose aliases or nesting would exhaust memory."""
        mark = self.peek_event().start_mark
        is_alias = self.check_event(yaml.AliasEvent)

        def refuse_if(is_wrong: bool, problem: str) -> None:
            if is_wrong:
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)

        too_deep = f"it is nested over {_MAX_DEPTH} levels deep; remove the nesting"
        refuse_if(self._depth > _MAX_DEPTH, too_deep)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._sizes[node] = self._expanded_size(node)
            return node

        # For an alias, `node` is the node that it refers to.
        refuse_if(node not in self._sizes, "an alias refers to itself; write the value out")
        size = self._sizes[node]
        self._aliased_characters += size.characters
        refuse_if(self._depth + size.depth > _MAX_DEPTH, too_deep)
        refuse_if(
            self._aliased_characters > _MAX_ALIASED_CHARACTERS,
            f"its aliases multiply to over {_MAX_ALIASED_CHARACTERS:,} characters; remove them",
        )
        return node

    def _expanded_size(self, node: yaml.Node) -> _ExpandedSize:
        """Measure a node from its children. Every node counts as at least one character."""
        if isinstance(node, yaml.ScalarNode):
            return _ExpandedSize(depth=0, characters=1 + len(node.value))
        children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        child_sizes = [self._sizes[child] for child in children]
        return _ExpandedSize(
            depth=1 + max((size.depth for size in child_sizes), default=0),
            characters=1 + sum(size.characters for size in child_sizes),
        )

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
        """Make rapidjson collect an object as a list of pairs, which keeps repeated keys."""
        return []

    def end_object(self, pairs: list[tuple[str, Any]]) -> dict:
        """Turn the pairs into a dict. Raises ValueError if a key is repeated."""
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
        # PyYAML raises these for a value with an explicit tag, such as `!!int abc`.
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
