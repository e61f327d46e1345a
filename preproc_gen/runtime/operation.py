"""An operation is a frozen dataclass of settings, which can be stored as JSON and opened to run."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, is_dataclass
from importlib import import_module
from typing import Protocol

import numpy as np

Tensors = dict[str, np.ndarray]
# From one request's inputs to the outputs that it wants. BadRequest refuses the request.
Run = Callable[[Mapping[str, np.ndarray], Collection[str]], Tensors]

CLASS_KEY = "@class"


@dataclass(frozen=True)
class Host:
    """What runs an operation: one instance of a model in Triton, or the local runner."""

    instance: int
    # Runs another model of the repository.
    call: Callable[[str, Mapping[str, np.ndarray], Collection[str]], Tensors]
    # False in a user's own program, whose libraries must keep their settings.
    owns_process: bool = False


class Operation(Protocol):
    def open(self, host: Host) -> Run:
        """What it returns is for one thread at a time."""


class ModelFault(ValueError):
    """The request was good, and the network's answer is not."""


class CallFailed(RuntimeError):
    """Another model gave an error, and has counted it."""


def as_json(settings: object) -> str:
    def described(part: object) -> dict[str, object]:
        assert is_dataclass(part)
        module = type(part).__module__.removeprefix(str(__package__))
        values = {field.name: getattr(part, field.name) for field in fields(part)}
        return {CLASS_KEY: f"{module}:{type(part).__name__}", **values}

    return json.dumps(settings, default=described)


def from_json(text: str) -> Operation:
    def built(content: dict[str, object]) -> object:
        if not isinstance(content.get(CLASS_KEY), str):
            return content
        module, _, name = str(content.pop(CLASS_KEY)).partition(":")
        values = {
            key: tuple(each) if isinstance(each, list) else each for key, each in content.items()
        }
        return getattr(import_module(module, __package__), name)(**values)

    return json.loads(text, object_hook=built)
