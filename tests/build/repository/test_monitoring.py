"""These tests evaluate the generated alert rules with promtool, on made-up counters."""

import subprocess

import yaml

from preproc_gen.build.repository.monitoring import alert_rules
from tests.support.cluster import require

OUTCOME = 'preproc_gen_requests_total{model="a_guard",outcome="%s"}'
# Triton counts each failed request of an ensemble twice.
ENSEMBLE_FAILURES = 'nv_inference_request_failure{model="a",reason="OTHER"}'
# Each case gives the increase of some counters in a minute, and the alert that must then fire.
CASES = [
    ({}, None),
    ({OUTCOME % "shed": 5}, "RequestsAreShed"),
    ({OUTCOME % "shed": 5, ENSEMBLE_FAILURES: 10}, "RequestsAreShed"),
    ({ENSEMBLE_FAILURES: 10}, "RequestsAreShed"),
    # One request in 101 is under the threshold, unless it is counted twice.
    ({OUTCOME % "shed": 1, ENSEMBLE_FAILURES: 2}, None),
    ({OUTCOME % "failed": 5, ENSEMBLE_FAILURES: 10}, "RequestsAreFailing"),
    ({OUTCOME % "refused": 50, ENSEMBLE_FAILURES: 100}, "UploadsAreRefused"),
]


def promtool_case(increases, alert):
    increases = {'nv_inference_request_success{model="a"}': 100, **increases}
    samples = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [
            {"series": series, "values": f"0+{increase}x20"}
            for series, increase in increases.items()
        ],
        "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": samples}],
    }


def test_each_outcome_fires_only_its_own_alert(tmp_path):
    require("promtool")
    (tmp_path / "rules.yaml").write_bytes(alert_rules(["a"]))
    tests = {"rule_files": ["rules.yaml"], "tests": [promtool_case(*case) for case in CASES]}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    command = ["promtool", "test", "rules", "tests.yaml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
