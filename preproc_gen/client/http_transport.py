"""This module speaks Triton's HTTP protocol, with tensors in its binary format.

It does not use tritonclient's HTTP client, which is built on gevent and which threads cannot share.
"""

import json
import math
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any
from urllib.parse import quote

import numpy as np
import urllib3
from google.protobuf import json_format
from tritonclient.grpc import model_config_pb2 as pb
from tritonclient.grpc.service_pb2 import ModelStatistics
from tritonclient.utils import (
    deserialize_bytes_tensor,
    np_to_triton_dtype,
    serialize_byte_tensor,
    triton_to_np_dtype,
)

from preproc_gen.client.http_deadline import POOLS
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.transport import (
    Rejected,
    Tensors,
    TimedOut,
    Tls,
    Unavailable,
    queue_microseconds,
)

# A body is JSON followed by the tensors' bytes. This header gives the length of the JSON.
_JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
# After these statuses, the same request may succeed later.
_TEMPORARY_STATUSES = (404, 429, 502, 503, 504)
_KEPT_CONNECTIONS = 256


def _base_url(address: str) -> str:
    """Check one address, and return it without a trailing slash."""
    try:
        parts = urllib3.util.parse_url(address)
    except ValueError:
        parts = urllib3.util.Url()
    if parts.auth:
        raise InputError("The url holds a user name or a password. Send those in a header.")
    if parts.scheme not in ("http", "https") or not parts.host or parts.query or parts.fragment:
        raise InputError(
            f"The url '{address}' is not valid. Give http://HOST:PORT, such as "
            "http://localhost:8000. Only a gateway's path may follow it."
        )
    return parts.url.rstrip("/")


def _tls_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.root_certificates)
        if chain := tls.certificate_chain or tls.private_key:
            context.load_cert_chain(chain, tls.private_key)
    except ssl.SSLError as error:
        raise InputError(f"The TLS files are not a matching set in PEM: {error}") from error
    return context


@contextmanager
def _parsing_response() -> Iterator[None]:
    """Turn an error in parsing a response into a TransportError."""
    try:
        yield
    except (ValueError, LookupError, TypeError, json_format.ParseError) as error:
        raise Rejected(f"the response is not in Triton's protocol ({error!r})") from error


class HttpTransport:
    """Implements ServerTransport over HTTP. Each method makes one attempt."""

    protocol = "HTTP"

    def __init__(self, addresses: list[str], headers: Mapping[str, str], tls: Tls | None) -> None:
        base_urls = list(map(_base_url, addresses))
        if tls and not all(base.startswith("https:") for base in base_urls):
            raise InputError(
                f"TLS options were given, but the url is {base_urls[0]}. Use https://."
            )
        # Metadata calls and inference calls take turns over the replicas separately, so that a
        # retry does not always reach the same dead replica. GrpcTransport explains this.
        self._metadata_urls, self._inference_urls = cycle(base_urls), cycle(base_urls)
        self._headers = dict(headers)
        tls_options: dict[str, Any] = {"ssl_context": _tls_context(tls)} if tls else {}
        self._pool = urllib3.PoolManager(
            len(base_urls), maxsize=_KEPT_CONNECTIONS, retries=False, **tls_options
        )
        self._pool.pool_classes_by_scheme = POOLS

    def _request(
        self, path: str, timeout: float, body: bytes | None = None, json_length: int | None = None
    ) -> urllib3.BaseHTTPResponse:
        """Send a GET, or a POST if there is a body, and raise TransportError unless it succeeds.

        Only an inference request has a `json_length`.
        """
        headers = dict(self._headers)
        if json_length:
            headers[_JSON_LENGTH_HEADER] = str(json_length)
            base = next(self._inference_urls)
        else:
            base = next(self._metadata_urls)
        try:
            response = self._pool.request(
                "GET" if body is None else "POST",
                f"{base}/v2{path}",
                body=body,
                headers=headers,
                timeout=urllib3.Timeout(total=timeout),
                redirect=False,
            )
        except urllib3.exceptions.ReadTimeoutError as error:
            raise TimedOut(str(error)) from error
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(str(error)) from error
        if response.status == 200:
            return response
        try:
            message = str(response.json()["error"])
        except (ValueError, LookupError, TypeError):
            # The error page comes from a gateway, and not from Triton.
            page = response.data[:200].decode(errors="replace")
            message = f"{response.status} {response.reason}: {page}"
        if response.status in _TEMPORARY_STATUSES:
            raise Unavailable(message)
        raise Rejected(message)

    def server(self, timeout: float) -> tuple[str, str]:
        """Return the server's name and version."""
        with _parsing_response():
            metadata = self._request("", timeout).json()
            return metadata["name"], metadata["version"]

    def models(self, timeout: float) -> list[str]:
        """Return the names of the models that are ready."""
        with _parsing_response():
            index = self._request("/repository/index", timeout, b'{"ready": true}').json()
            return [entry["name"] for entry in index]

    def unready_models(self, timeout: float) -> dict[str, str]:
        """Return the reason why each model with no ready version is not ready."""
        with _parsing_response():
            entries = self._request("/repository/index", timeout, b"{}").json()
            ready = {entry["name"] for entry in entries if entry.get("state") == "READY"}
            return {
                entry["name"]: entry.get("reason", "")
                for entry in entries
                if entry["name"] not in ready
            }

    def config(self, model: str, timeout: float) -> Any:
        """Return a model's config, as Triton's protobuf message."""
        with _parsing_response():
            content = self._request(f"{_model_path(model)}/config", timeout).json()
            return json_format.ParseDict(content, pb.ModelConfig(), ignore_unknown_fields=True)

    def versions(self, model: str, timeout: float) -> list[str]:
        """Return the version numbers under which a model is served."""
        with _parsing_response():
            return self._request(_model_path(model), timeout).json()["versions"]

    def infer(
        self,
        model: str,
        inputs: Mapping[str, np.ndarray],
        timeout: float,
        outputs: Sequence[str] = (),
        version: str = "",
    ) -> Tensors:
        """Run a model, and return the outputs that `outputs` names, or else all of them."""
        descriptions, blocks = [], []
        for name, values in inputs.items():
            is_text = values.dtype == object
            blocks.append(serialize_byte_tensor(values).item() if is_text else values.tobytes())
            descriptions.append(
                {
                    "name": name,
                    "shape": values.shape,
                    "datatype": np_to_triton_dtype(values.dtype),
                    "parameters": {"binary_data_size": len(blocks[-1])},
                }
            )
        parameters = {"binary_data_output": True, "timeout": queue_microseconds(timeout)}
        request: dict[str, Any] = {"inputs": descriptions, "parameters": parameters}
        if outputs:
            request["outputs"] = [
                {"name": name, "parameters": {"binary_data": True}} for name in outputs
            ]
        json_part = json.dumps(request).encode()
        path = _model_path(model) + (f"/versions/{version}" if version else "")
        body = b"".join([json_part, *blocks])
        response = self._request(f"{path}/infer", timeout, body, len(json_part))
        with _parsing_response():
            json_length = int(response.headers.get(_JSON_LENGTH_HEADER, len(response.data)))
            return dict(_parse_outputs(response.data, json_length))

    def statistics(self, model: str, timeout: float) -> Any:
        """Return the statistics of a model's newest version, as Triton's protobuf message."""
        with _parsing_response():
            content = self._request(f"{_model_path(model)}/stats", timeout).json()
            newest = content["model_stats"][-1]
            return json_format.ParseDict(newest, ModelStatistics(), ignore_unknown_fields=True)

    def load(self, model: str, config: str | None, timeout: float) -> None:
        """Load or reload a model. If `config` is given as JSON, it replaces the stored one."""
        body = json.dumps({"parameters": {"config": config}} if config else {}).encode()
        self._request(f"/repository{_model_path(model)}/load", timeout, body)

    def unload(self, model: str, timeout: float) -> None:
        """Unload a model."""
        self._request(f"/repository{_model_path(model)}/unload", timeout, b"{}")

    def close(self) -> None:
        """Close every connection."""
        self._pool.clear()


def _model_path(model: str) -> str:
    return f"/models/{quote(model, safe='')}"


def _parse_outputs(body: bytes, json_length: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each output's name and values from a JSON header and the binary data after it."""
    start = json_length
    for output in json.loads(body[:json_length])["outputs"]:
        shape, datatype = output["shape"], output["datatype"]
        is_empty = math.prod(shape) == 0
        end = start if is_empty else start + output["parameters"]["binary_data_size"]
        if datatype == "BYTES":
            values = deserialize_bytes_tensor(body[start:end])
        else:
            values = np.frombuffer(memoryview(body)[start:end], triton_to_np_dtype(datatype))
        yield output["name"], values.reshape(shape)
        start = end
