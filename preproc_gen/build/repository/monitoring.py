"""Prometheus' alert rules and Grafana's dashboard. They count as the watchdog and `status` do."""

import json
import re
from collections.abc import Sequence
from typing import Any

import yaml

from model_repo_templates.triton_watchdog import NATIVE_STEPS, OUTCOME_METRIC
from preproc_gen.build.repository.container import template

# Each panel's title, unit and queries, by their legends.
_PANELS = [
    ("Requests", "reqps", {"answered": "ANSWERED"}),
    ("Without an answer", "reqps", {"refused": "REFUSED", "shed": "SHED", "failed": "FAILED"}),
    ("Latency", "ms", {"p50 {{model}}": "P50", "p99 {{model}}": "P99"}),
    ("Mean wait in each step's queue", "ms", {"{{model}}": "QUEUED"}),
    ("Mean time in each step", "ms", {"{{model}}": "RUNNING"}),
    ("Requests waiting now", "short", {"{{model}}": "WAITING"}),
]


def _queries(pipelines: Sequence[str]) -> dict[str, str]:
    names = "|".join(name.replace(".", "[.]") for name in pipelines)
    ensembles = f'model=~"({names})(_v[0-9]+)?(_base64)?"'
    steps = f'model=~"({names})_.+",model!~"({names})(_v[0-9]+)?(_base64)?"'

    def rate(series: str) -> str:
        return f"(sum(rate({series}[2m])) or vector(0))"

    def quantile(share: str) -> str:
        series = f'nv_inference_request_summary_us{{{ensembles},quantile="{share}"}}'
        return f"max by (model) ({series}) / 1000"

    def mean_ms(metric: str) -> str:
        time, count = (
            f"sum by (model) (rate({each}{{{steps}}}[2m]))"
            for each in (metric, "nv_inference_request_success")
        )
        return f"{time} / ({count} > 0) / 1000"

    answered = rate(f"nv_inference_request_success{{{ensembles}}}")
    refused = rate(f'{OUTCOME_METRIC}{{outcome="refused"}}')
    in_python = rate(f'{OUTCOME_METRIC}{{outcome="failed"}}')
    natively = rate(f'nv_inference_request_failure{{reason="BACKEND",model=~"{NATIVE_STEPS}"}}')
    # Triton counts each failure of an ensemble twice.
    unanswered = rate('nv_inference_request_failure{reason="OTHER"}') + " / 2"
    return {
        "LIVE": ensembles,
        "ANSWERED": answered,
        "EVERY": f"({answered} + {unanswered})",
        "REFUSED": refused,
        "FAILED": f"({in_python} + {natively})",
        "SHED": f"clamp_min({unanswered} - {refused} - {in_python} - {natively}, 0)",
        "P50": quantile("0.5"),
        "P99": quantile("0.99"),
        "QUEUED": mean_ms("nv_inference_queue_duration_us"),
        "RUNNING": mean_ms("nv_inference_compute_infer_duration_us"),
        "WAITING": f"sum by (model) (nv_inference_pending_request_count{{{steps}}})",
    }


def alert_rules(pipelines: Sequence[str]) -> bytes:
    (document,), queries = template("prometheus-rules.yaml"), _queries(pipelines)
    for rule in document["groups"][0]["rules"]:
        rule["expr"] = re.sub(r"\b[A-Z][A-Z0-9]+\b", lambda word: queries[word[0]], rule["expr"])
    return yaml.safe_dump(document, sort_keys=False, width=10_000).encode()


def dashboard(pipelines: Sequence[str]) -> bytes:
    queries, source = _queries(pipelines), {"type": "prometheus", "uid": "${source}"}
    panels: list[dict[str, Any]] = [
        {
            "id": index + 1,
            "type": "timeseries",
            "title": title,
            "datasource": source,
            "gridPos": {"x": index % 3 * 8, "y": index // 3 * 9, "w": 8, "h": 9},
            "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
            "targets": [
                {"refId": name, "expr": queries[name], "legendFormat": legend}
                for legend, name in lines.items()
            ],
        }
        for index, (title, unit, lines) in enumerate(_PANELS)
    ]
    content = {
        "title": "preproc-gen",
        "uid": "preproc-gen",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": [{"name": "source", "type": "datasource", "query": "prometheus"}]},
        "panels": panels,
    }
    return json.dumps(content, indent=2).encode() + b"\n"
