# These are values for the prometheus-adapter Helm chart. The metric is the mean time, in
# milliseconds, that a request waits in the queue of its slowest step.
rules:
  custom:
    - seriesQuery: nv_inference_queue_duration_us{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ".*", as: null}
      metricsQuery: >-
        max by (<<.GroupBy>>) (rate(nv_inference_queue_duration_us{<<.LabelMatchers>>}[1m]) / 1000
        / clamp_min(rate(nv_inference_request_success{<<.LabelMatchers>>}[1m]), 0.001))
