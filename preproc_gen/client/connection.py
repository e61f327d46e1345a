"""A Triton over either protocol, with bounded retries and errors that say what to do."""

import itertools
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tenacity

from preproc_gen.client.grpc_transport import GrpcTransport
from preproc_gen.client.http_transport import HttpTransport
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import REFUSED, InputError, ServerError, suggest
from preproc_gen.protocol.transport import (
    Rejected,
    ServerTransport,
    Tensors,
    Tls,
    Transport,
    TransportError,
    Unavailable,
)

T = TypeVar("T")
# Makes a transport. It is called once in each process.
Connect = Callable[[], Transport]

_FIRST_CONTACT_SECONDS = 2.0
_log = logging.getLogger(__name__)


class RequestFailed(ServerError):
    """The server answered with an error. `refusal` is its reason, if it blamed an image."""

    def __init__(self, model: str, message: str) -> None:
        super().__init__(f"'{model}' failed the request: {message}")
        found = re.search(re.escape(REFUSED) + r"([^`\n]*)", message)
        self.refusal = found[1] if found else None


class Changed(ServerError):
    """The pipeline is no longer the one whose contract was read."""


def closed_error() -> InputError:
    return InputError("This client is closed. Use it inside its `with` block, or make a new one.")


def _retried(call: Callable[[], T], seconds: float) -> T:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unavailable),
        wait=tenacity.wait_random_exponential(0.02, max=1),
        stop=tenacity.stop_before_delay(seconds),
        before_sleep=tenacity.before_sleep_log(_log, logging.DEBUG),
        reraise=True,
    )(call)


def _to_server(
    url: str,
    headers: Mapping[str, str] | None = None,
    ssl: bool = False,
    root_certificates: str | Path | None = None,
    private_key: str | Path | None = None,
    certificate_chain: str | Path | None = None,
) -> Connect:
    headers = {name.lower(): value for name, value in (headers or {}).items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[a-z0-9_.-]+", name) or not re.fullmatch(r"[ -~]*", value):
            raise InputError(f"The header '{name}' must have a plain ASCII name and value.")
    pem_files = (root_certificates, private_key, certificate_chain)
    tls = Tls(*pem_files) if ssl or any(pem_files) else None
    addresses = [address.strip() for address in url.split(",")]
    over_http = addresses[0].lower().startswith(("http://", "https://"))
    try:
        for path in filter(None, pem_files):
            # Python's ssl would not name the file that it cannot read.
            Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return partial(HttpTransport if over_http else GrpcTransport, addresses, headers, tls)


class Connection:
    def __init__(self, url: str | Connect, timeout: float = 60, **security: Any) -> None:
        self.timeout = timeout
        self._connect = _to_server(url, **security) if isinstance(url, str) else url
        transport = self._connect()
        self.url = url if isinstance(url, str) else str(transport)
        self._transports = {os.getpid(): transport}
        self._is_closed = False
        try:
            self.server_name, self.server_version = _retried(
                lambda: self.transport.server(min(timeout, 10)),
                min(timeout, _FIRST_CONTACT_SECONDS),
            )
        except TransportError as error:
            self.close()
            raise ServerError(
                f"No Triton answers at {self.url}. Start one with `preproc-gen serve`, or check "
                "the port (gRPC is usually 8001, and http:// usually 8000), TLS and credentials. "
                f"{transport.protocol} says: {error}"
            ) from error
        _log.debug("%s is %s %s", url, self.server_name, self.server_version)

    @property
    def transport(self) -> Transport:
        """Each process's own. A fork that shared its parent's sockets would get its replies."""
        if self._is_closed:
            raise closed_error()
        process = os.getpid()
        return self._transports.get(process) or self._transports.setdefault(
            process, self._connect()
        )

    @property
    def is_local(self) -> bool:
        return not isinstance(self.transport, ServerTransport)

    @property
    def server(self) -> ServerTransport:
        transport = self.transport
        assert isinstance(transport, ServerTransport)
        return transport

    def backend(self) -> tuple[str, str | None]:
        """What runs DALI models there, and its DALI version, which only `serve` reports."""
        name, _, dali_version = self.server_name.partition(", DALI ")
        if name == tensors.LOCAL_SERVER_NAME:
            return f"the Python-based dali backend of `{name}`", dali_version.partition(",")[0]
        return "the server's own dali backend", None

    def close(self) -> None:
        self._is_closed = True
        if own := self._transports.pop(os.getpid(), None):
            own.close()

    def config(self, model: str) -> Any:
        return self._about(model, self.transport.config)

    def ready_models(self) -> list[str]:
        try:
            return self.transport.models(self.timeout)
        except TransportError as error:
            raise ServerError(
                f"The server at {self.url} does not list its models: {error}"
            ) from error

    def statistics(self, model: str) -> Any:
        return self._about(model, self.server.statistics)

    def versions(self, model: str) -> list[str]:
        return self._about(model, self.transport.versions)

    def _about(self, model: str, ask: Callable[[str, float], T]) -> T:
        try:
            # Briefly, so as to pass over a replica that is down.
            patience = min(self.timeout, _FIRST_CONTACT_SECONDS) if "," in self.url else 0
            return _retried(lambda: ask(model, self.timeout), patience)
        except TransportError as error:
            try:
                advice = suggest(model, self.transport.models(self.timeout))
            except TransportError:
                advice = f"It says: {error}"
            raise ServerError(
                f"The server at {self.url} has no model '{model}' ready. {advice}"
            ) from error

    def infer(
        self,
        model: str,
        inputs: Mapping[str, np.ndarray],
        outputs: Sequence[str] = (),
        version: str = "",
        before: Callable[[bool], None] = lambda is_retry: None,
    ) -> Tensors:
        """`before` runs ahead of each attempt, and may fail it."""
        attempts = itertools.count()

        def attempt() -> Tensors:
            before(next(attempts) > 0)
            try:
                return self.transport.infer(model, inputs, self.timeout, outputs, version)
            except Rejected as error:
                # A worker has died, and the server is about to be started again.
                if re.search(r"Stub process .*is not healthy|obtain the health mutex", str(error)):
                    raise Unavailable(str(error)) from error
                raise

        try:
            return _retried(attempt, self.timeout)
        except Rejected as error:
            raise RequestFailed(model, str(error)) from error
        except TransportError as error:
            if re.search("maximum queue size|timeout expired", str(error)):
                raise ServerError(
                    f"The server at {self.url} was overloaded for {self.timeout:g} s. Send fewer "
                    f"at once, raise the timeout or add a replica. It says: {error}"
                ) from error
            raise ServerError(
                f"The server at {self.url} did not answer within {self.timeout:g} s. Check that it "
                f"is running, or raise the timeout. {self.transport.protocol} says: {error}"
            ) from error
