"""What became of a pipeline's requests, from Triton's metrics."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import urllib3

from model_repo_templates.triton_watchdog import Sample, samples_in, unanswered
from preproc_gen.client.connection import Connection
from preproc_gen.protocol.errors import ServerError

COUNTS = ("answered", "refused", "shed", "failed")


def _metrics_url(connection: Connection) -> str:
    """`serve` tells its port. Otherwise only Triton's usual ports say where the metrics are."""
    address = urllib3.util.parse_url("//" + connection.url.strip().rpartition("//")[2])
    told = re.search(r", metrics (\d+)$", connection.server_name)
    if not told and address.port not in (8000, 8001):
        raise ServerError(f"{connection.url} does not say where its metrics are")
    return f"http://{address.host}:{told[1] if told else 8002}/metrics"


def read_metrics(connection: Connection, url: str | None) -> list[Sample]:
    url = url or _metrics_url(connection)
    try:
        whole = url if urllib3.util.parse_url(url).path else f"{url}/metrics"
        reply = urllib3.request("GET", whole, timeout=min(connection.timeout, 5), retries=False)
    except urllib3.exceptions.HTTPError as error:
        raise ServerError(f"{url} does not answer") from error
    if b"nv_inference" not in reply.data:
        raise ServerError(f"{url} does not give Triton's metrics")
    return samples_in(reply.data.decode(errors="replace"))


def traffic(
    samples: Sequence[Sample], ensembles: Collection[str], steps: Collection[str]
) -> dict[str, Any]:
    """The counts are since the models were loaded, and the latencies of the last minute."""
    own = [each for each in samples if each[1].get("model") in (*ensembles, *steps)]
    entries = [each for each in own if each[1]["model"] in ensembles]

    def milliseconds(quantile: str) -> float | None:
        values = [
            value
            for name, labels, value in entries
            if name == "nv_inference_request_summary_us" and labels.get("quantile") == quantile
        ]
        known = [value for value in values if not math.isnan(value)]
        return round(max(known) / 1000, 1) if known else None

    answered = sum(value for name, _, value in entries if name == "nv_inference_request_success")
    latencies = {"p50_ms": milliseconds("0.5"), "p99_ms": milliseconds("0.99")}
    return {"answered": int(answered), **unanswered(own), **latencies}
