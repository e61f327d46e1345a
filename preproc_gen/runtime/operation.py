"""This module defines an operation, which is the work of one Python step.

An operation is a frozen dataclass of settings. `generate` stores it as JSON in the step's config,
and the server rebuilds it from there and opens it.
"""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, is_dataclass
from importlib import import_module
from typing import Protocol

import numpy as np

Tensors = dict[str, np.ndarray]
# A function that handles one request. It takes the inputs and the names of the wanted outputs,
# and returns those outputs.
Run = Callable[[Mapping[str, np.ndarray], Collection[str]], Tensors]

# The JSON key that names a dataclass, as ".module:Class".
CLASS_KEY = "@class"


@dataclass(frozen=True)
class RequestSettings:
    """Holds what a Triton request carries besides its tensors."""

    parameters: Mapping[str, object] = field(default_factory=dict)
    # How long the client lets the request wait in a queue. 0 means that the client set no limit.
    timeout_seconds: float = 0
    # Whether the model sent this request to itself, to measure its queue. See backlog.py.
    is_marker: bool = False


@dataclass(frozen=True)
class Host:
    """Describes what runs an operation: one model instance in Triton, or the local runner."""

    # The number of this instance among those of its model, from 0.
    instance: int
    # Runs another model of the repository, given its name, its inputs and the wanted outputs.
    call: Callable[[str, Mapping[str, np.ndarray], Collection[str]], Tensors]
    # Whether the operation has its process to itself, as in Triton. Inside a user's program it
    # does not, and must leave the global settings of libraries such as OpenCV alone.
    owns_process: bool = False
    # Returns the settings of the request that is running now.
    request: Callable[[], RequestSettings] = RequestSettings
    # The name of the model, if it runs in a server.
    model: str = ""
    # Sends a marker request with these inputs to this same model, and waits for the response.
    send_marker: Callable[[Tensors], None] = field(default=lambda inputs: None)
    # The host closes this stack when it unloads the model.
    cleanup: ExitStack = field(default_factory=ExitStack)


class Operation(Protocol):
    """Holds the settings of one Python step."""

    def open(self, host: Host) -> Run:
        """Return the function that handles a request. Only one thread may call it at a time."""


class ModelFault(ValueError):
    """The request was valid, but the network's output is not."""


class CallFailed(RuntimeError):
    """A call to another model of the repository returned an error."""


class Overloaded(RuntimeError):
    """The request was shed. It may succeed if it is sent again later."""

    def __init__(self, reason: str) -> None:
        # The SDK recognises a shed request by this first word.
        super().__init__(f"overloaded: {reason}")


def as_json(settings: object) -> str:
    """Return a dataclass as JSON. Each dataclass in it also stores its class, under CLASS_KEY."""

    def encode(part: object) -> dict[str, object]:
        assert is_dataclass(part)
        module = type(part).__module__.removeprefix(str(__package__))
        values = {entry.name: getattr(part, entry.name) for entry in fields(part)}
        return {CLASS_KEY: f"{module}:{type(part).__name__}", **values}

    return json.dumps(settings, default=encode)


def from_json(text: str) -> Operation:
    """Return the operation that `as_json` stored. Lists in its fields become tuples."""

    def decode(content: dict[str, object]) -> object:
        if not isinstance(content.get(CLASS_KEY), str):
            return content
        module, _, class_name = str(content.pop(CLASS_KEY)).partition(":")
        values = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in content.items()
        }
        return getattr(import_module(module, __package__), class_name)(**values)

    return json.loads(text, object_hook=decode)
