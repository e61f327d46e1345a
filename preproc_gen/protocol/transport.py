"""This module defines the interface that gRPC, HTTP and the in-process runner all provide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

# The inputs or the outputs of a model, by name.
Tensors = dict[str, np.ndarray]

_MAX_QUEUE_SECONDS = 24 * 60 * 60


class TransportError(Exception):
    """A call failed. The message is the server's or the network library's."""


class Unavailable(TransportError):
    """The server is starting, stopping, absent or overloaded, so a retry may succeed."""


class TimedOut(TransportError):
    """The server did not respond in time."""


class Rejected(TransportError):
    """The server responded with an error."""


def queue_microseconds(timeout: float) -> int:
    """Return how long a request may wait in the server's queue, given the client's timeout.

    It is half of the timeout, so that the server does not start work that would finish too late.
    """
    return round(min(timeout / 2, _MAX_QUEUE_SECONDS) * 1e6)


@dataclass(frozen=True)
class Tls:
    """Holds the paths of the PEM files for TLS."""

    root_certificates: str | Path | None
    private_key: str | Path | None
    certificate_chain: str | Path | None


class Transport(Protocol):
    """Carries calls to a server. Threads may share a transport.

    Each method makes one attempt, and raises TransportError if that fails.
    """

    @property
    def protocol(self) -> str:
        """Return the protocol's name, for messages."""

    def server(self, timeout: float) -> tuple[str, str]:
        """Return the server's name and version."""

    def models(self, timeout: float) -> list[str]:
        """Return the names of the models that are ready."""

    def config(self, model: str, timeout: float) -> Any:
        """Return a model's config, as Triton's protobuf message."""

    def versions(self, model: str, timeout: float) -> list[str]:
        """Return the versions of a model that are loaded."""

    def infer(
        self,
        model: str,
        inputs: Mapping[str, np.ndarray],
        timeout: float,
        outputs: Sequence[str] = (),
        version: str = "",
    ) -> Tensors:
        """Run a model, and return the named outputs or, if none is named, all of them."""

    def close(self) -> None:
        """Release the transport's connections or models."""


@runtime_checkable
class ServerTransport(Transport, Protocol):
    """Adds the calls that only a real Triton server has."""

    def statistics(self, model: str, timeout: float) -> Any:
        """Return the statistics of a model's newest version, as Triton's protobuf message."""

    def unready_models(self, timeout: float) -> dict[str, str]:
        """Return, for each model that has no ready version, the reason why."""

    def load(self, model: str, config: str | None, timeout: float) -> None:
        """Load a model. `config` is JSON that replaces the config in the repository."""

    def unload(self, model: str, timeout: float) -> None:
        """Unload a model."""
