"""gRPC to one Triton or to several replicas, with bounded retries."""

import json
import random
import re
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from preproc_gen import tensors
from preproc_gen.errors import REFUSED, InputError, ServerError, suggest

_FIRST_CONTACT_SECONDS = 2.0
# What a request meets while a server stops, is gone, or starts.
_PASSING = ("StatusCode.UNAVAILABLE", "StatusCode.CANCELLED", "StatusCode.NOT_FOUND")
_CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


class RequestFailed(ServerError):
    """The server answered with an error. `refusal` is its reason, if it blamed an image."""

    def __init__(self, model: str, message: str) -> None:
        super().__init__(f"'{model}' failed the request: {message}")
        found = re.search(re.escape(REFUSED) + r"([^`\n]*)", message)
        self.refusal = found[1] if found else None


def _target(url: str) -> str:
    addresses = [address.strip() for address in url.split(",")]
    parsed = [re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", each) for each in addresses]
    hosts_and_ports = [found.groups() for found in parsed if found]
    if len(hosts_and_ports) < len(addresses):
        raise InputError(
            f"url = {url}: give the gRPC address as HOST:PORT with no scheme, such as "
            "localhost:8001, or several with commas."
        )
    if len(addresses) == 1:
        return f"dns:///{addresses[0]}"
    try:
        # gRPC takes a list only of numeric addresses.
        return "ipv4:" + ",".join(f"{socket.gethostbyname(h)}:{p}" for h, p in hosts_and_ports)
    except OSError as error:
        raise ServerError(f"Cannot resolve {url}: {error.strerror}. Check the names.") from error


class Connection:
    def __init__(
        self,
        url: str,
        timeout: float = 60,
        headers: Mapping[str, str] | None = None,
        ssl: bool = False,
        root_certificates: str | Path | None = None,
        private_key: str | Path | None = None,
        certificate_chain: str | Path | None = None,
    ) -> None:
        self.url = url
        self._timeout = timeout
        self._headers = {name.lower(): value for name, value in (headers or {}).items()}
        for name, value in self._headers.items():
            if not re.fullmatch(r"[a-z0-9_.-]+", name) or not re.fullmatch(r"[ -~]*", value):
                raise InputError(f"The header '{name}' must have a plain ASCII name and value.")
        pem_files = {
            "root_certificates": root_certificates,
            "private_key": private_key,
            "certificate_chain": certificate_chain,
        }
        try:
            self._client = triton.InferenceServerClient(
                _target(url),
                ssl=ssl or any(pem_files.values()),
                channel_args=_CHANNEL_OPTIONS,
                **pem_files,
            )
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
        try:
            self.server = self._call(
                self._client.get_server_metadata,
                patience=min(timeout, _FIRST_CONTACT_SECONDS),
                limit=min(timeout, 10),
            )
        except InferenceServerException as error:
            self.close()
            raise ServerError(
                f"No Triton answers at {url}. Start one with `preproc-gen serve`, or check the "
                f"gRPC port (usually 8001), TLS and credentials. gRPC says: {error.message()}"
            ) from error

    def backend(self) -> tuple[str, str | None]:
        """What runs DALI models there, and its DALI version, which only `serve` reports."""
        name, _, dali_version = self.server.name.partition(", DALI ")
        if name == tensors.LOCAL_SERVER_NAME:
            return f"the Python-based dali backend of `{name}`", dali_version
        return "the server's own dali backend", None

    def close(self) -> None:
        self._client.close()

    def _call(
        self, method: Callable[..., Any], *args: Any, patience: float, limit: float, **kw: Any
    ) -> Any:
        deadline = time.monotonic() + patience
        pause = 0.02
        while True:
            try:
                return method(*args, headers=self._headers, client_timeout=limit, **kw)
            except InferenceServerException as error:
                if error.status() not in _PASSING or time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 0.5)

    def config(self, model: str) -> Any:
        timing = {"patience": 0, "limit": self._timeout}
        try:
            return self._call(self._client.get_model_config, model, **timing).config
        except InferenceServerException as error:
            try:
                index = self._call(self._client.get_model_repository_index, **timing)
                advice = suggest(model, [entry.name for entry in index.models])
            except InferenceServerException:
                advice = f"It says: {error.message()}"
            raise ServerError(
                f"The server at {self.url} has no model '{model}' ready. {advice}"
            ) from error

    def pipeline_spec(self, name: str) -> dict[str, Any]:
        """The resolved spec that a generated ensemble carries."""
        parameters = self.config(name).parameters
        if tensors.SPEC_PARAMETER not in parameters:
            raise InputError(
                f"'{name}' is not an ensemble that preproc-gen wrote. Give the pipeline's name, "
                "or examine this model with `preproc-gen audit`."
            )
        spec = json.loads(parameters[tensors.SPEC_PARAMETER].string_value)
        if spec["format"] > tensors.SPEC_FORMAT:
            raise InputError(
                f"'{name}' has the newer format {spec['format']}. Upgrade preproc-gen."
            )
        return spec

    def bare_infer(self, model: str, name: str, value: np.ndarray) -> Any:
        """tritonclient's own call and reply, with nothing around them: the baseline of `bench`."""
        sent = triton.InferInput(name, value.shape, np_to_triton_dtype(value.dtype))
        return self._client.infer(model, [sent.set_data_from_numpy(value)], headers=self._headers)

    def infer(
        self, model: str, inputs: Mapping[str, np.ndarray], outputs: Sequence[str] = ()
    ) -> dict[str, np.ndarray]:
        """Every output, unless some are named."""
        sent = [
            triton.InferInput(
                name, value.shape, np_to_triton_dtype(value.dtype)
            ).set_data_from_numpy(value)
            for name, value in inputs.items()
        ]
        wanted = [triton.InferRequestedOutput(name) for name in outputs]
        try:
            reply = self._call(
                self._client.infer,
                model,
                sent,
                outputs=wanted,
                patience=self._timeout,
                limit=self._timeout,
            )
        except InferenceServerException as error:
            if error.status() in (*_PASSING, "StatusCode.DEADLINE_EXCEEDED"):
                raise ServerError(
                    f"The server at {self.url} did not answer within {self._timeout:g} s. Check "
                    f"that it is running, or raise the timeout. gRPC says: {error.message()}"
                ) from error
            raise RequestFailed(model, error.message()) from error
        return {output.name: reply.as_numpy(output.name) for output in reply.get_response().outputs}
