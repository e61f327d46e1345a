"""This module writes Prometheus' alert rules and Grafana's dashboard.

Their queries count requests in the same way as model_repo_templates/triton_watchdog.py does for
`status`. A request without a result is refused (a bad upload), shed (overload) or failed (a fault).
"""

import json
from collections.abc import Sequence
from string import Template
from typing import Any, NamedTuple

import yaml

from model_repo_templates.triton_watchdog import NATIVE_STEPS, OUTCOME_METRIC
from preproc_gen.build.repository.container import template_bytes


class _Panel(NamedTuple):
    title: str
    unit: str
    # The legend of each line, by the name of its query.
    legends: dict[str, str]


_PANELS = [
    _Panel("Successful requests", "reqps", {"answered": "answered"}),
    _Panel(
        "Requests without a result",
        "reqps",
        {"refused": "refused", "shed": "shed", "failed": "failed"},
    ),
    _Panel("Latency", "ms", {"p50": "p50 {{model}}", "p99": "p99 {{model}}"}),
    _Panel("Mean wait in each step's queue", "ms", {"queue_time": "{{model}}"}),
    _Panel("Mean time in each step", "ms", {"compute_time": "{{model}}"}),
    _Panel("Requests waiting now", "short", {"waiting": "{{model}}"}),
]
_PANELS_PER_ROW = 3
_PANEL_WIDTH = 8
_PANEL_HEIGHT = 9


def _rate(series: str) -> str:
    """Return a query for the total rate of these counters. It gives 0 where there are none."""
    return f"(sum(rate({series}[2m])) or vector(0))"


def _latency_ms(selector: str, quantile: str) -> str:
    """Return a query for a quantile of each model's latency, on the slowest replica."""
    series = f'nv_inference_request_summary_us{{{selector},quantile="{quantile}"}}'
    return f"max by (model) ({series}) / 1000"


def _mean_ms(metric: str, selector: str) -> str:
    """Return a query that divides a counter of microseconds by the number of requests."""
    microseconds = f"sum by (model) (rate({metric}{{{selector}}}[2m]))"
    requests = f"sum by (model) (rate(nv_inference_request_success{{{selector}}}[2m]))"
    return f"{microseconds} / ({requests} > 0) / 1000"


def _queries(pipelines: Sequence[str]) -> dict[str, str]:
    """Return the PromQL that the rules and the panels use, by name."""
    names = "|".join(name.replace(".", "[.]") for name in pipelines)
    ensemble_pattern = f"({names})(_v[0-9]+)?(_base64)?"
    ensembles = f'model=~"{ensemble_pattern}"'
    steps = f'model=~"({names})_.+",model!~"{ensemble_pattern}"'

    answered = _rate(f"nv_inference_request_success{{{ensembles}}}")
    refused = _rate(f'{OUTCOME_METRIC}{{outcome="refused"}}')
    shed_by_steps = _rate(f'{OUTCOME_METRIC}{{outcome="shed"}}')
    python_failures = _rate(f'{OUTCOME_METRIC}{{outcome="failed"}}')
    native_failures = _rate(
        f'nv_inference_request_failure{{reason="BACKEND",model=~"{NATIVE_STEPS}"}}'
    )
    failed = f"({python_failures} + {native_failures})"
    # Triton counts each failure of an ensemble twice.
    unanswered = _rate('nv_inference_request_failure{reason="OTHER"}') + " / 2"
    # A request that no step accounts for was dropped by Triton itself, and counts as shed.
    dropped = f"clamp_min({unanswered} - {refused} - {failed} - {shed_by_steps}, 0)"
    return {
        "ensembles": ensembles,
        "answered": answered,
        "total": f"({answered} + {unanswered})",
        "refused": refused,
        "failed": failed,
        "shed": f"({shed_by_steps} + {dropped})",
        "p50": _latency_ms(ensembles, "0.5"),
        "p99": _latency_ms(ensembles, "0.99"),
        "queue_time": _mean_ms("nv_inference_queue_duration_us", steps),
        "compute_time": _mean_ms("nv_inference_compute_infer_duration_us", steps),
        "waiting": f"sum by (model) (nv_inference_pending_request_count{{{steps}}})",
    }


def alert_rules(pipelines: Sequence[str]) -> bytes:
    """Return prometheus-rules.yaml for the pipelines with these names."""
    document = yaml.safe_load(template_bytes("prometheus-rules.yaml"))
    queries = _queries(pipelines)
    for rule in document["groups"][0]["rules"]:
        rule["expr"] = Template(rule["expr"]).substitute(queries)
    return yaml.safe_dump(document, sort_keys=False, width=10_000).encode()


def dashboard(pipelines: Sequence[str]) -> bytes:
    """Return grafana-dashboard.json for the pipelines with these names."""
    queries = _queries(pipelines)
    content = {
        "title": "preproc-gen",
        "uid": "preproc-gen",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": [{"name": "source", "type": "datasource", "query": "prometheus"}]},
        "panels": [_panel_json(index, panel, queries) for index, panel in enumerate(_PANELS)],
    }
    return json.dumps(content, indent=2).encode() + b"\n"


def _panel_json(index: int, panel: _Panel, queries: dict[str, str]) -> dict[str, Any]:
    row, column = divmod(index, _PANELS_PER_ROW)
    return {
        "id": index + 1,
        "type": "timeseries",
        "title": panel.title,
        "datasource": {"type": "prometheus", "uid": "${source}"},
        "gridPos": {
            "x": column * _PANEL_WIDTH,
            "y": row * _PANEL_HEIGHT,
            "w": _PANEL_WIDTH,
            "h": _PANEL_HEIGHT,
        },
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": [
            {"refId": name, "expr": queries[name], "legendFormat": legend}
            for name, legend in panel.legends.items()
        ],
    }
