"""This module connects to Triton over gRPC or HTTP, with bounded retries and clear errors."""

import logging
import os
import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tenacity

from preproc_gen.client.discovery import pipeline_names
from preproc_gen.client.grpc_transport import GrpcTransport
from preproc_gen.client.http_transport import HttpTransport
from preproc_gen.client.pacing import CongestionWindow, Shed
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
# Creates a transport. It is called once in each process.
Connect = Callable[[], Transport]

# How long to keep retrying the first call to a server, before reporting that it is absent.
_FIRST_CONTACT_SECONDS = 2.0
_MAX_SERVER_METADATA_SECONDS = 10
# A request is "shed" when an overloaded server turns it away without running it. It then waits
# about this long before each of its retries. The last value repeats.
_SHED_WAIT_SECONDS = (0.25, 1.0, 4.0, 8.0)
# These are the errors of a pipeline's own shedding, of Triton's queue policies, and of a gateway.
_SHED_ERROR = re.compile("overloaded: |maximum queue size|timeout expired|^429 ")
# These are the errors of Triton's Python backend when one of its processes has died.
_DEAD_WORKER_ERROR = re.compile("Stub process .*is not healthy|obtain the health mutex")
_log = logging.getLogger(__name__)


class RequestFailed(ServerError):
    """The server returned an error. If it refused an image, `refusal` holds the reason."""

    def __init__(self, model: str, message: str) -> None:
        super().__init__(f"'{model}' failed the request: {message}")
        match = re.search(re.escape(REFUSED) + r"([^`\n]*)", message)
        self.refusal = match[1] if match else None


class PipelineChanged(ServerError):
    """The pipeline on the server is no longer the one whose contract the client read."""


def closed_error() -> InputError:
    """Return the error for a call on a client that has been closed."""
    return InputError("This client is closed. Use it inside its `with` block, or make a new one.")


def _seconds_before_retry(state: tenacity.RetryCallState) -> float:
    """Return a long wait for an overloaded server, and a short one for a server that is down."""
    if state.outcome and isinstance(state.outcome.exception(), Shed):
        index = min(state.attempt_number, len(_SHED_WAIT_SECONDS)) - 1
        # The random factor keeps clients that were shed together from returning together.
        return _SHED_WAIT_SECONDS[index] * random.uniform(0.5, 1.5)
    return tenacity.wait_random_exponential(0.02, max=1)(state)


def _with_retries(call: Callable[[], T], seconds: float) -> T:
    """Return the result of `call`, repeating it for up to `seconds` while it is Unavailable."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unavailable),
        wait=_seconds_before_retry,
        stop=tenacity.stop_before_delay(seconds),
        before_sleep=tenacity.before_sleep_log(_log, logging.DEBUG),
        reraise=True,
    )(call)


def _connector(
    url: str,
    headers: Mapping[str, str] | None = None,
    ssl: bool = False,
    root_certificates: str | Path | None = None,
    private_key: str | Path | None = None,
    certificate_chain: str | Path | None = None,
) -> Connect:
    """Check the connection options, and return a function that creates the transport for `url`."""
    headers = {name.lower(): value for name, value in (headers or {}).items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[a-z0-9_.-]+", name) or not re.fullmatch(r"[ -~]*", value):
            raise InputError(
                f"The header '{name}' must have a plain ASCII name and value. Remove any line "
                "break or other special character from it."
            )
    pem_files = (root_certificates, private_key, certificate_chain)
    try:
        for path in filter(None, pem_files):
            # Python's ssl module would not say which file it cannot read.
            Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    tls = Tls(*pem_files) if ssl or any(pem_files) else None
    addresses = [address.strip() for address in url.split(",")]
    is_http = addresses[0].lower().startswith(("http://", "https://"))
    return partial(HttpTransport if is_http else GrpcTransport, addresses, headers, tls)


class Connection:
    """Talks to one server, or to its replicas. Threads and forked processes may share one.

    Args:
        url: The server's address, or a function that creates the transport.
        timeout: The seconds that one request may take, including its retries.
        access_options: The headers and the TLS options, under the same names as in `Client`.
    """

    def __init__(self, url: str | Connect, timeout: float = 60, **access_options: Any) -> None:
        self.timeout = timeout
        self._connect = _connector(url, **access_options) if isinstance(url, str) else url
        transport = self._connect()
        self.url = url if isinstance(url, str) else str(transport)
        # Each process has its own transport and its own window, which limits the requests in
        # flight. A fork that shared them would get its parent's responses, and count its requests.
        self._transports = {os.getpid(): transport}
        self._windows: dict[int, CongestionWindow] = {}
        self._is_closed = False
        try:
            self.server_name, self.server_version = _with_retries(
                lambda: self.transport.server(min(timeout, _MAX_SERVER_METADATA_SECONDS)),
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
        """Return this process's transport, which is created when it is first needed."""
        if self._is_closed:
            raise closed_error()
        pid = os.getpid()
        return self._transports.get(pid) or self._transports.setdefault(pid, self._connect())

    @property
    def _window(self) -> CongestionWindow:
        pid = os.getpid()
        return self._windows.get(pid) or self._windows.setdefault(pid, CongestionWindow())

    @property
    def is_local(self) -> bool:
        """Return whether the pipeline runs in this process, with no server."""
        return not isinstance(self.transport, ServerTransport)

    @property
    def server(self) -> ServerTransport:
        """Return the transport, for a caller that knows that there is a real server behind it."""
        transport = self.transport
        assert isinstance(transport, ServerTransport)
        return transport

    def backend(self) -> tuple[str, str | None]:
        """Return a description of the server's DALI backend, and its version of DALI.

        The version is None unless `serve` started the server, which then has it in its name.
        """
        name, _, details = self.server_name.partition(", DALI ")
        if name == tensors.LOCAL_SERVER_NAME:
            return f"the Python-based dali backend of `{name}`", details.partition(",")[0]
        return "the server's own dali backend", None

    def close(self) -> None:
        """Close this process's transport. Any later call raises InputError."""
        self._is_closed = True
        transport = self._transports.pop(os.getpid(), None)
        if transport:
            transport.close()

    def ready_models(self) -> list[str]:
        """Return the names of all models that are ready, including the pipelines' steps."""
        try:
            return self.model_names()
        except TransportError as error:
            raise ServerError(
                f"The server at {self.url} does not list its models: {error}"
            ) from error

    def config(self, model: str) -> Any:
        """Return a model's config, as Triton's protobuf message."""
        return self._query_model(model, self.transport.config)

    def statistics(self, model: str) -> Any:
        """Return the statistics of a model's newest version, as Triton's protobuf message."""
        return self._query_model(model, self.server.statistics)

    def versions(self, model: str) -> list[str]:
        """Return the version numbers under which Triton serves a model."""
        return self._query_model(model, self.transport.versions)

    # The next three methods are for callers that handle a failure themselves. The methods above
    # turn a failure into a ServerError with advice for the user.

    def model_names(self) -> list[str]:
        """Return the ready models. Unlike `ready_models`, this raises TransportError."""
        return self._on_any_replica(lambda: self.transport.models(self.timeout))

    def model_config(self, model: str) -> Any:
        """Return a model's config. Unlike `config`, this raises TransportError."""
        return self._on_any_replica(lambda: self.transport.config(model, self.timeout))

    def model_versions(self, model: str) -> list[str]:
        """Return a model's versions. Unlike `versions`, this raises TransportError."""
        return self._on_any_replica(lambda: self.transport.versions(model, self.timeout))

    def _on_any_replica(self, call: Callable[[], T]) -> T:
        """Return the result of `call`. With several replicas, a retry passes over a dead one."""
        has_replicas = "," in self.url
        retry_seconds = min(self.timeout, _FIRST_CONTACT_SECONDS) if has_replicas else 0
        return _with_retries(call, retry_seconds)

    def _query_model(self, model: str, query: Callable[[str, float], T]) -> T:
        """Call a transport's method for one model. Raise ServerError if the model is not ready."""
        try:
            return self._on_any_replica(lambda: query(model, self.timeout))
        except TransportError as error:
            try:
                advice = self._advice_on_missing_model(model)
            except TransportError:
                advice = f"It says: {error}"
            raise ServerError(
                f"The server at {self.url} has no model '{model}' ready. {advice}"
            ) from error

    def _advice_on_missing_model(self, model: str) -> str:
        """Suggest a name among the pipelines and the user's own models, but never a step's."""
        pipelines = pipeline_names(self)
        step_prefixes = tuple(f"{name}_" for name in pipelines)
        user_models = {
            name
            for name in self.model_names()
            if name not in pipelines and not name.startswith(step_prefixes)
        }
        choices = [*pipelines, *sorted(user_models)]
        return suggest(model, choices) if choices else "It has no model ready at all."

    def infer(
        self,
        model: str,
        inputs: Mapping[str, np.ndarray],
        outputs: Sequence[str] = (),
        version: str = "",
        before_attempt: Callable[[bool], None] = lambda may_have_restarted: None,
    ) -> Tensors:
        """Return a model's outputs: those that `outputs` names, or else all of them.

        The request is retried until the timeout while the server is down or overloaded.
        `before_attempt` runs ahead of each attempt, and may raise. Its argument says whether the
        server may have restarted since the previous attempt.
        """
        start, may_have_restarted = time.monotonic(), False

        def attempt() -> Tensors:
            nonlocal may_have_restarted
            try:
                with self._window.slot(start, self.timeout):
                    before_attempt(may_have_restarted)
                    return self._infer_once(model, inputs, outputs, version)
            except Unavailable as error:
                may_have_restarted = not isinstance(error, Shed)
                raise

        try:
            return _with_retries(attempt, self.timeout)
        except Rejected as error:
            raise RequestFailed(model, str(error)) from error
        except Shed as error:
            raise ServerError(
                f"The server at {self.url} was overloaded, and had no room for a request within "
                f"{self.timeout:g} s. Send fewer at once, raise the timeout or add a replica. "
                f"Cause: {error}"
            ) from error
        except TransportError as error:
            raise ServerError(
                f"The server at {self.url} did not answer within {self.timeout:g} s. Check that it "
                f"is running, or raise the timeout. {self.transport.protocol} says: {error}"
            ) from error

    def _infer_once(
        self, model: str, inputs: Mapping[str, np.ndarray], outputs: Sequence[str], version: str
    ) -> Tensors:
        """Send one request. Raise Shed for an overload, and Unavailable for a server restart."""
        try:
            return self.transport.infer(model, inputs, self.timeout, outputs, version)
        except Unavailable as error:
            if _SHED_ERROR.search(str(error)):
                raise Shed(str(error)) from error
            raise
        except Rejected as error:
            # A worker has died, so the server is about to be restarted.
            if _DEAD_WORKER_ERROR.search(str(error)):
                raise Unavailable(str(error)) from error
            raise
