"""Logs, metrics and traces. Each worker watches its own requests, and whichever is asked gathers from all.

observing    attaches the rest to a gateway
logs         the log's format and its writer; `request_log` is each request's line
counts       the counters and histograms, kept so that they outlive their worker
exposition   those and the gauges, in Prometheus's format
status       what is true right now: the load, and the health of upstreams
budgets      how much of each budget is spent; `batches` counts the batches under way
traffic      the last few minutes, and the latest requests and errors, for the console; `request_entries` describes each
tracing      spans over OTLP; `content` holds what only `capture_content` adds
"""
