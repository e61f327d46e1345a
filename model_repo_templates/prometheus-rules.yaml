# Each name in capitals stands for a query of repository/monitoring.py.
groups:
  - name: preproc-gen
    rules:
      - alert: PipelineIsAbsent
        expr: absent(nv_inference_request_success{LIVE})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: Prometheus sees no server that has a pipeline loaded.}
      - alert: RequestsAreFailing
        expr: FAILED > 0.01 * EVERY
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Over 1% of requests fail in a step. The server's log has the cause.}
      - alert: RequestsAreShed
        expr: SHED > 0.01 * EVERY
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Over 1% of requests meet a full queue or wait too long. Add a replica.}
      - alert: UploadsAreRefused
        expr: REFUSED > 0.2 * EVERY
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Over 20% of uploads are bad. The server's log says how.}
      - alert: AnswersAreSlow
        expr: P99 > 2000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One answer in 100 of {{ $labels.model }} takes over 2 seconds."}
