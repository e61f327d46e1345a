"""Triton's HTTP protocol, with tensors in binary.

tritonclient's own HTTP client is built on gevent, and threads cannot share one.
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

_JSON_LENGTH = "Inference-Header-Content-Length"
_PASSING_STATUSES = (404, 429, 502, 503, 504)
_KEPT_CONNECTIONS = 256


def _base(address: str) -> str:
    try:
        parts = urllib3.util.parse_url(address)
    except ValueError:
        parts = urllib3.util.Url()
    if parts.auth:
        raise InputError("The url holds a user name or a password. Send those in a header.")
    if parts.scheme not in ("http", "https") or not parts.host or parts.query or parts.fragment:
        raise InputError(
            f"url = {address}: give http://HOST:PORT, such as http://localhost:8000, and after "
            "it only a gateway's path."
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
def _understood() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, json_format.ParseError) as error:
        raise Rejected(f"the reply is not in Triton's protocol ({error!r})") from error


class HttpTransport:
    protocol = "HTTP"

    def __init__(self, addresses: list[str], headers: Mapping[str, str], tls: Tls | None) -> None:
        bases = list(map(_base, addresses))
        if tls and not all(base.startswith("https:") for base in bases):
            raise InputError(f"url = {bases[0]} contradicts the TLS options. Use https://.")
        # Each its own turns, or a question before every retry would keep it on a dead replica.
        self._for_questions, self._for_images = cycle(bases), cycle(bases)
        self._headers = dict(headers)
        secure: dict[str, Any] = {"ssl_context": _tls_context(tls)} if tls else {}
        self._pool = urllib3.PoolManager(
            len(bases), maxsize=_KEPT_CONNECTIONS, retries=False, **secure
        )
        self._pool.pool_classes_by_scheme = POOLS

    def _request(
        self, path: str, timeout: float, body: bytes | None = None, json_length: int | None = None
    ) -> urllib3.BaseHTTPResponse:
        headers = self._headers | ({_JSON_LENGTH: str(json_length)} if json_length else {})
        base = next(self._for_images if json_length else self._for_questions)
        try:
            reply = self._pool.request(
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
        if reply.status == 200:
            return reply
        try:
            message = str(reply.json()["error"])
        except (ValueError, LookupError, TypeError):
            # A gateway's own page.
            message = f"{reply.status} {reply.reason}: {reply.data[:200].decode(errors='replace')}"
        raise (Unavailable if reply.status in _PASSING_STATUSES else Rejected)(message)

    def server(self, timeout: float) -> tuple[str, str]:
        with _understood():
            metadata = self._request("", timeout).json()
            return metadata["name"], metadata["version"]

    def models(self, timeout: float) -> list[str]:
        with _understood():
            index = self._request("/repository/index", timeout, b'{"ready": true}').json()
            return [entry["name"] for entry in index]

    def config(self, model: str, timeout: float) -> Any:
        with _understood():
            content = self._request(f"{_path(model)}/config", timeout).json()
            return json_format.ParseDict(content, pb.ModelConfig(), ignore_unknown_fields=True)

    def versions(self, model: str, timeout: float) -> list[str]:
        with _understood():
            return self._request(_path(model), timeout).json()["versions"]

    def infer(
        self,
        model: str,
        inputs: Mapping[str, np.ndarray],
        timeout: float,
        outputs: Sequence[str] = (),
        version: str = "",
    ) -> Tensors:
        described, blocks = [], []
        for name, values in inputs.items():
            is_text = values.dtype == object
            blocks.append(serialize_byte_tensor(values).item() if is_text else values.tobytes())
            described.append(
                {"name": name, "shape": values.shape, "datatype": np_to_triton_dtype(values.dtype)}
                | {"parameters": {"binary_data_size": len(blocks[-1])}}
            )
        parameters = {"binary_data_output": True, "timeout": queue_microseconds(timeout)}
        request: dict[str, Any] = {"inputs": described, "parameters": parameters}
        if outputs:
            request["outputs"] = [
                {"name": name, "parameters": {"binary_data": True}} for name in outputs
            ]
        head = json.dumps(request).encode()
        path = _path(model) + (f"/versions/{version}" if version else "")
        reply = self._request(f"{path}/infer", timeout, b"".join([head, *blocks]), len(head))
        with _understood():
            return dict(_outputs(reply.data, int(reply.headers.get(_JSON_LENGTH, len(reply.data)))))

    def statistics(self, model: str, timeout: float) -> Any:
        with _understood():
            content = self._request(f"{_path(model)}/stats", timeout).json()["model_stats"][-1]
            return json_format.ParseDict(content, ModelStatistics(), ignore_unknown_fields=True)

    def load(self, model: str, config: str | None, timeout: float) -> None:
        body = json.dumps({"parameters": {"config": config}} if config else {}).encode()
        self._request(f"/repository{_path(model)}/load", timeout, body)

    def unload(self, model: str, timeout: float) -> None:
        self._request(f"/repository{_path(model)}/unload", timeout, b"{}")

    def close(self) -> None:
        self._pool.clear()


def _path(model: str) -> str:
    return f"/models/{quote(model, safe='')}"


def _outputs(body: bytes, json_length: int) -> Iterator[tuple[str, np.ndarray]]:
    start = json_length
    for output in json.loads(body[:json_length])["outputs"]:
        shape, datatype = output["shape"], output["datatype"]
        end = start + (output["parameters"]["binary_data_size"] if math.prod(shape) else 0)
        if datatype == "BYTES":
            values = deserialize_bytes_tensor(body[start:end])
        else:
            values = np.frombuffer(memoryview(body)[start:end], triton_to_np_dtype(datatype))
        yield output["name"], values.reshape(shape)
        start = end
