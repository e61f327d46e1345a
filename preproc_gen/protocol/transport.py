"""What gRPC, HTTP and the local runner have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

Tensors = dict[str, np.ndarray]


class TransportError(Exception):
    """Its text is the server's or the library's."""


class Unavailable(TransportError):
    """What a request meets while a server stops, is gone, starts or sheds load."""


class TimedOut(TransportError):
    pass


class Rejected(TransportError):
    """The server answered with an error."""


def queue_microseconds(timeout: float) -> int:
    """How long a request may wait for a step, so that the server does no work too late."""
    return round(min(timeout / 2, 86_400) * 1e6)


@dataclass(frozen=True)
class Tls:
    root_certificates: str | Path | None
    private_key: str | Path | None
    certificate_chain: str | Path | None


class Transport(Protocol):
    """Each method makes one attempt, and raises TransportError. Threads may share one."""

    @property
    def protocol(self) -> str: ...

    def server(self, timeout: float) -> tuple[str, str]:
        """Its name and version."""

    def models(self, timeout: float) -> list[str]:
        """Those that are ready."""

    def config(self, model: str, timeout: float) -> Any:
        """As Triton's protobuf message."""

    def versions(self, model: str, timeout: float) -> list[str]: ...

    def infer(
        self,
        model: str,
        inputs: Mapping[str, np.ndarray],
        timeout: float,
        outputs: Sequence[str] = (),
        version: str = "",
    ) -> Tensors:
        """Every output, unless some are named."""

    def close(self) -> None: ...


@runtime_checkable
class ServerTransport(Transport, Protocol):
    def statistics(self, model: str, timeout: float) -> Any:
        """As Triton's protobuf message, for the model's newest version."""

    def unready_models(self, timeout: float) -> dict[str, str]:
        """Return, for each model that has no ready version, the reason why."""

    def load(self, model: str, config: str | None, timeout: float) -> None:
        """`config` is JSON, to use in place of the repository's."""

    def unload(self, model: str, timeout: float) -> None: ...
