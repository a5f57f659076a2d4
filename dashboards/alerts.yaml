groups:
  - name: flyrank
    rules:
      - alert: FlyrankDown
        expr: up{job="flyrank"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The gateway at {{ $labels.instance }} does not answer."}

      - alert: FlyrankWorkerSilent
        expr: flyrank_worker_silence_seconds > 90
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.worker }} has not been heard from for 90 seconds."}

      - alert: FlyrankWorkerRestarting
        expr: increase(flyrank_worker_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.worker }} keeps dying. The log gives the cause."}

      - alert: FlyrankGatewayRestarting
        expr: changes(flyrank_gateway_start_seconds[15m]) > 3
        labels: {severity: warning}
        annotations: {summary: "The gateway keeps dying. The log gives the cause."}

      - alert: FlyrankErrors
        expr: |
          sum by (instance) (rate(flyrank_requests_total{status=~"5..", route!="health"}[5m]))
            / sum by (instance) (rate(flyrank_requests_total{route!~"health|metrics"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 1% of requests fail through the server's own fault."}

      - alert: FlyrankOverloaded
        expr: |
          sum by (instance) (rate(flyrank_requests_total{status="429"}[5m]))
            / sum by (instance) (rate(flyrank_requests_total{route!~"health|metrics"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of requests are refused because the server is busy."}

      - alert: FlyrankSlow
        # Not the time to settle, which depends on the web.
        expr: |
          histogram_quantile(0.95, sum by (instance, le) (
            rate(flyrank_stage_seconds_bucket{stage="first_result"}[5m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One query in twenty waits over 2 seconds for its first results."}

      - alert: FlyrankProviderFailing
        expr: sum by (instance) (increase(flyrank_provider_failures_total{reason!="empty"}[30m])) > 5
        labels: {severity: warning}
        annotations: {summary: "The provider of web examples refuses, or cannot be reached."}

      - alert: FlyrankNearLimit
        expr: |
          flyrank_open_queries > 0.9 * 2000
            or flyrank_held_bytes > 0.9 * 2 ^ 31
            or flyrank_connections > 0.9 * 4096
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Open queries, their memory or connections are near the limit."}

      - alert: FlyrankIndexingStopped
        expr: flyrank_indexing_problem == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Indexing has stopped. `flyrank status` names the problem."}
