"""This module speaks gRPC to one Triton, or to several replicas in turn."""

import itertools
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from preproc_gen.protocol.errors import InputError, ServerError
from preproc_gen.protocol.transport import (
    Rejected,
    Tensors,
    TimedOut,
    Tls,
    Unavailable,
    queue_microseconds,
)

# Any other status becomes Rejected. A model that is NOT_FOUND may still be loading.
_ERRORS = {
    "StatusCode.UNAVAILABLE": Unavailable,
    "StatusCode.CANCELLED": Unavailable,
    "StatusCode.NOT_FOUND": Unavailable,
    "StatusCode.DEADLINE_EXCEEDED": TimedOut,
}
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}")
_CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


def _target(addresses: list[str]) -> str:
    """Return gRPC's name for a channel to these addresses."""
    url = ",".join(addresses)
    if not all(_HOST_AND_PORT.fullmatch(address) for address in addresses):
        raise InputError(
            f"The url '{url}' is not valid. Give HOST:PORT for gRPC, such as localhost:8001, or "
            "http://HOST:PORT for HTTP. Separate several addresses of one kind with commas."
        )
    if len(addresses) == 1:
        return f"dns:///{url}"
    try:
        # gRPC accepts a list of addresses only if they are numeric.
        pairs = [address.rsplit(":", 1) for address in addresses]
        return "ipv4:" + ",".join(f"{socket.gethostbyname(host)}:{port}" for host, port in pairs)
    except OSError as error:
        raise ServerError(f"Cannot resolve {url}: {error.strerror}. Check the names.") from error


class GrpcTransport:
    """Implements ServerTransport over gRPC. Each method makes one attempt."""

    protocol = "gRPC"

    def __init__(self, addresses: list[str], headers: Mapping[str, str], tls: Tls | None) -> None:
        self._headers = headers
        # One channel checks every certificate against one name, so TLS needs one for each address.
        channel_addresses = [[address] for address in addresses] if tls else [addresses]
        options = {
            "ssl": bool(tls),
            "channel_args": _CHANNEL_OPTIONS,
            **(asdict(tls) if tls else {}),
        }
        self._clients = [
            triton.InferenceServerClient(_target(group), **options) for group in channel_addresses
        ]
        # Metadata calls and inference calls take turns over the replicas separately. A retry asks
        # for the config and then sends the image. So with two replicas and one shared cycle, the
        # image would go to the same dead replica every time.
        self._metadata_clients = itertools.cycle(self._clients)
        self._inference_clients = itertools.cycle(self._clients)

    def _next_metadata_client(self) -> Any:
        return next(self._metadata_clients)

    def _call(self, method: Callable[..., Any], timeout: float, *arguments: Any) -> Any:
        """Call one of tritonclient's methods, and turn its error into a TransportError."""
        try:
            return method(*arguments, headers=self._headers, client_timeout=timeout)
        except InferenceServerException as error:
            error_class = _ERRORS.get(error.status(), Rejected)
            raise error_class(error.message()) from error

    def server(self, timeout: float) -> tuple[str, str]:
        """Return the server's name and version."""
        metadata = self._call(self._next_metadata_client().get_server_metadata, timeout)
        return metadata.name, metadata.version

    def models(self, timeout: float) -> list[str]:
        """Return the names of the models that are ready."""
        index = self._call(self._next_metadata_client().get_model_repository_index, timeout)
        return [entry.name for entry in index.models if entry.state == "READY"]

    def unready_models(self, timeout: float) -> dict[str, str]:
        """Return the reason why each model with no ready version is not ready."""
        index = self._call(self._next_metadata_client().get_model_repository_index, timeout)
        entries = index.models
        ready = {entry.name for entry in entries if entry.state == "READY"}
        return {entry.name: entry.reason for entry in entries if entry.name not in ready}

    def config(self, model: str, timeout: float) -> Any:
        """Return a model's config, as Triton's protobuf message."""
        return self._call(self._next_metadata_client().get_model_config, timeout, model).config

    def versions(self, model: str, timeout: float) -> list[str]:
        """Return the version numbers under which a model is served."""
        metadata = self._call(self._next_metadata_client().get_model_metadata, timeout, model)
        return list(metadata.versions)

    def infer(
        self,
        model: str,
        inputs: Mapping[str, np.ndarray],
        timeout: float,
        outputs: Sequence[str] = (),
        version: str = "",
    ) -> Tensors:
        """Run a model, and return the outputs that `outputs` names, or else all of them."""
        request_inputs = []
        for name, values in inputs.items():
            tensor = triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
            request_inputs.append(tensor.set_data_from_numpy(values))
        requested_outputs = [triton.InferRequestedOutput(name) for name in outputs]
        # tritonclient's `timeout` limits the wait in the server's queue, and not the whole call.
        infer = partial(next(self._inference_clients).infer, timeout=queue_microseconds(timeout))
        result = self._call(infer, timeout, model, request_inputs, version, requested_outputs)
        names = [output.name for output in result.get_response().outputs]
        return {name: result.as_numpy(name) for name in names}

    def statistics(self, model: str, timeout: float) -> Any:
        """Return the statistics of a model's newest version, as Triton's protobuf message."""
        response = self._call(self._next_metadata_client().get_inference_statistics, timeout, model)
        return response.model_stats[-1]

    def load(self, model: str, config: str | None, timeout: float) -> None:
        """Load or reload a model. If `config` is given as JSON, it replaces the stored one."""
        self._call(partial(self._next_metadata_client().load_model, config=config), timeout, model)

    def unload(self, model: str, timeout: float) -> None:
        """Unload a model."""
        self._call(self._next_metadata_client().unload_model, timeout, model)

    def close(self) -> None:
        """Close every connection."""
        for client in self._clients:
            client.close()
