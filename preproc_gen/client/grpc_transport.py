"""gRPC to one Triton, or to several replicas in turn."""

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

_ERRORS = {
    "StatusCode.UNAVAILABLE": Unavailable,
    "StatusCode.CANCELLED": Unavailable,
    "StatusCode.NOT_FOUND": Unavailable,
    "StatusCode.DEADLINE_EXCEEDED": TimedOut,
}
_CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


def _target(addresses: list[str]) -> str:
    url = ",".join(addresses)
    if not all(re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}", each) for each in addresses):
        raise InputError(
            f"url = {url}: give HOST:PORT for gRPC, such as localhost:8001, or "
            "http://HOST:PORT for HTTP; or several of one kind, with commas."
        )
    if len(addresses) == 1:
        return f"dns:///{url}"
    try:
        # gRPC takes a list only of numeric addresses.
        pairs = [each.rsplit(":", 1) for each in addresses]
        return "ipv4:" + ",".join(f"{socket.gethostbyname(host)}:{port}" for host, port in pairs)
    except OSError as error:
        raise ServerError(f"Cannot resolve {url}: {error.strerror}. Check the names.") from error


class GrpcTransport:
    protocol = "gRPC"

    def __init__(self, addresses: list[str], headers: Mapping[str, str], tls: Tls | None) -> None:
        self._headers = headers
        # One channel checks every certificate against one name, so TLS needs one for each address.
        groups = [[address] for address in addresses] if tls else [addresses]
        options = {
            "ssl": bool(tls),
            "channel_args": _CHANNEL_OPTIONS,
            **(asdict(tls) if tls else {}),
        }
        self._clients = [triton.InferenceServerClient(_target(each), **options) for each in groups]
        # Each its own turns, or a question before every retry would keep it on a dead replica.
        self._for_questions = itertools.cycle(self._clients)
        self._for_images = itertools.cycle(self._clients)

    @property
    def _client(self) -> Any:
        return next(self._for_questions)

    def _call(self, method: Callable[..., Any], timeout: float, *arguments: Any) -> Any:
        try:
            return method(*arguments, headers=self._headers, client_timeout=timeout)
        except InferenceServerException as error:
            raise _ERRORS.get(error.status(), Rejected)(error.message()) from error

    def server(self, timeout: float) -> tuple[str, str]:
        metadata = self._call(self._client.get_server_metadata, timeout)
        return metadata.name, metadata.version

    def models(self, timeout: float) -> list[str]:
        index = self._call(self._client.get_model_repository_index, timeout)
        return [entry.name for entry in index.models if entry.state == "READY"]

    def config(self, model: str, timeout: float) -> Any:
        return self._call(self._client.get_model_config, timeout, model).config

    def versions(self, model: str, timeout: float) -> list[str]:
        return list(self._call(self._client.get_model_metadata, timeout, model).versions)

    def infer(
        self,
        model: str,
        inputs: Mapping[str, np.ndarray],
        timeout: float,
        outputs: Sequence[str] = (),
        version: str = "",
    ) -> Tensors:
        sent = []
        for name, values in inputs.items():
            tensor = triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
            sent.append(tensor.set_data_from_numpy(values))
        wanted = [triton.InferRequestedOutput(name) for name in outputs]
        infer = partial(next(self._for_images).infer, timeout=queue_microseconds(timeout))
        reply = self._call(infer, timeout, model, sent, version, wanted)
        return {output.name: reply.as_numpy(output.name) for output in reply.get_response().outputs}

    def statistics(self, model: str, timeout: float) -> Any:
        return self._call(self._client.get_inference_statistics, timeout, model).model_stats[-1]

    def load(self, model: str, config: str | None, timeout: float) -> None:
        self._call(partial(self._client.load_model, config=config), timeout, model)

    def unload(self, model: str, timeout: float) -> None:
        self._call(self._client.unload_model, timeout, model)

    def close(self) -> None:
        for client in self._clients:
            client.close()
