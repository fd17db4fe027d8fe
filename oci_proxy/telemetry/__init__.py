"""Seeing inside. Each worker watches its own requests, and whichever is asked gathers from all.

counts       the counters and histograms, kept so that they outlive their worker
exposition   those and the gauges, in Prometheus's format
status       what is true right now: load, and the health of upstreams
traffic      the last few minutes, and the latest requests and errors, for the console
tracing      spans over OTLP; `content` holds what only `capture_content` adds
"""
