# build/repository/monitoring.py replaces each $variable in an `expr` with a query.
groups:
  - name: preproc-gen
    rules:
      - alert: PipelineIsAbsent
        expr: absent(nv_inference_request_success{$ensembles})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus sees no server with a pipeline loaded. Check the pods and the scrape.
      - alert: RequestsAreFailing
        expr: $failed > 0.01 * $total
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests fail in a step. Read the server's log for the cause.
      - alert: RequestsAreShed
        expr: $shed > 0.01 * $total
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests are shed because the server is overloaded. Add a replica.
      - alert: UploadsAreRefused
        expr: $refused > 0.2 * $total
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 20% of requests are refused as invalid. Read the server's log for the reason.
      - alert: AnswersAreSlow
        expr: $p99 > 2000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 latency of {{ $labels.model }} is over 2 seconds. Add a replica, or tune."
