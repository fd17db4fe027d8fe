# Alert rules for oci-proxy. List this file under `rule_files` in prometheus.yml.
# OciProxyDown expects the scrape job to be called oci-proxy; the others work under any name.
groups:
  - name: oci-proxy
    rules:
      - alert: OciProxyDown
        expr: up{job="oci-proxy"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Check that it is running, and that the scrape has an admin key or uses metrics_port.

      - alert: OciProxyErrors
        expr: |
          sum by (job) (rate(oci_proxy_requests_total{status=~"5.."}[5m]))
            / sum by (job) (rate(oci_proxy_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests end in a 5xx."
          description: The console's Errors page and oci_proxy_errors_total say why.

      - alert: OciProxyUpstreamDown
        expr: oci_proxy_upstream_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Upstream {{ $labels.upstream }} is failing on {{ $labels.instance }}."
          description: Run `oci-proxy check`, which tests its credentials and its way to OCI.

      - alert: OciProxyThrottled
        expr: |
          sum by (job, upstream) (rate(oci_proxy_upstream_attempts_total{outcome="throttled"}[5m]))
            / sum by (job, upstream) (rate(oci_proxy_upstream_attempts_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "OCI throttles {{ $value | humanizePercentage }} of calls to {{ $labels.upstream }}."
          description: Ask for a higher service limit, add an upstream, or limit the busiest key.

      - alert: OciProxySlowFirstToken
        expr: |
          histogram_quantile(0.95, sum by (job, model, le) (rate(oci_proxy_time_to_first_token_seconds_bucket[10m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One stream in twenty of {{ $labels.model }} waits {{ $value | humanizeDuration }} to begin."
          description: Look at retries and the queue. A model that reasons unseen may need a higher threshold.

      - alert: OciProxyNearlyFull
        expr: oci_proxy_requests_in_flight / oci_proxy_in_flight_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its places in flight."
          description: "Set `transport: asyncio`, or raise `workers` or `limits.in_flight`."

      - alert: OciProxyLoopLag
        expr: |
          histogram_quantile(0.9, sum by (job, instance, le) (rate(oci_proxy_event_loop_lag_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of CPU: its event loop runs {{ $value | humanizeDuration }} late."
          description: Raise `workers`, or give it more CPU.

      - alert: OciProxyStateDown
        expr: oci_proxy_state_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its state store."
          description: Until it can, limits hold for each worker alone, or with `state_required` requests are refused.

      - alert: OciProxyReloadRefused
        expr: oci_proxy_reload_refused == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new config, and still serves the old keys and limits."
          description: The log's `reload_refused` line or `oci-proxy check` gives the cause. Fix it, and reload.

      - alert: OciProxyBudgetNearlySpent
        expr: max by (job, holder, name, unit) (oci_proxy_budget_spent / oci_proxy_budget_limit) > 0.9
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.holder }} {{ $labels.name }} has spent {{ $value | humanizePercentage }} of its budget."
          description: Raise its budget before its requests are refused. `oci-proxy usage` shows where it went.
