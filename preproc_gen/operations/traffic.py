"""This module reads Triton's metrics, and counts what became of a pipeline's requests.

A request is answered if it got a result, refused if its input was bad, shed if the server was
overloaded, and failed if a step had an error.
"""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import urllib3

from model_repo_templates.triton_watchdog import Sample, samples_in, unanswered
from preproc_gen.client.connection import Connection
from preproc_gen.protocol.errors import ServerError

# The keys of what `traffic` returns.
COUNTS = ("answered", "refused", "shed", "failed")
LATENCIES = ("p50_ms", "p99_ms")

_USUAL_INFERENCE_PORTS = (8000, 8001)
_USUAL_METRICS_PORT = 8002
_MAX_TIMEOUT_SECONDS = 5


def read_metrics(connection: Connection, url: str | None) -> list[Sample]:
    """Fetch and parse a server's Prometheus metrics.

    The text of a ServerError is only a clause, which the caller puts after "because".
    """
    url = url or _metrics_url(connection)
    try:
        url_with_path = url if urllib3.util.parse_url(url).path else f"{url}/metrics"
        timeout = min(connection.timeout, _MAX_TIMEOUT_SECONDS)
        reply = urllib3.request("GET", url_with_path, timeout=timeout, retries=False)
    except urllib3.exceptions.HTTPError as error:
        raise ServerError(f"{url} does not respond") from error
    if b"nv_inference" not in reply.data:
        raise ServerError(f"{url} does not return Triton's metrics")
    return samples_in(reply.data.decode(errors="replace"))


def _metrics_url(connection: Connection) -> str:
    """Return where a server's metrics are, if its name or its port shows that."""
    # The URL may or may not have a scheme. After a bare "//", both forms parse alike.
    without_scheme = connection.url.strip().rpartition("//")[2]
    address = urllib3.util.parse_url(f"//{without_scheme}")
    # `preproc-gen serve` puts the port of its metrics into the server's name.
    announced_port = re.search(r", metrics (\d+)$", connection.server_name)
    if announced_port:
        return f"http://{address.host}:{announced_port[1]}/metrics"
    if address.port in _USUAL_INFERENCE_PORTS:
        return f"http://{address.host}:{_USUAL_METRICS_PORT}/metrics"
    raise ServerError(f"{connection.url} does not say where its metrics are")


def traffic(
    samples: Sequence[Sample], ensembles: Collection[str], steps: Collection[str]
) -> dict[str, Any]:
    """Return the counts since the models were loaded, and the latencies of the last minute."""
    ensemble_samples = _samples_of(samples, ensembles)
    answered = sum(
        value for metric, _, value in ensemble_samples if metric == "nv_inference_request_success"
    )
    return {
        "answered": int(answered),
        **unanswered(_samples_of(samples, {*ensembles, *steps})),
        "p50_ms": _latency_ms(ensemble_samples, "0.5"),
        "p99_ms": _latency_ms(ensemble_samples, "0.99"),
    }


def _samples_of(samples: Sequence[Sample], models: Collection[str]) -> list[Sample]:
    return [
        (metric, labels, value)
        for metric, labels, value in samples
        if labels.get("model") in models
    ]


def _latency_ms(samples: Sequence[Sample], quantile: str) -> float | None:
    """Return the highest latency of any ensemble at this quantile, or None with no requests."""
    microseconds = [
        value
        for metric, labels, value in samples
        if metric == "nv_inference_request_summary_us"
        and labels.get("quantile") == quantile
        and not math.isnan(value)
    ]
    return round(max(microseconds) / 1000, 1) if microseconds else None
