"""Turns records into figures, and figures into the rows that the terminal and the report both show."""

import statistics
from collections import Counter
from dataclasses import asdict
from typing import Any

from oci_proxy.loadtest.runner import Measurement, Run

Summary = dict[str, Any]

TIMINGS = {"time_to_first_token": "Time to first token", "time_per_token": "Time per token", "latency": "Latency"}
PERCENTILES = (50, 90, 95, 99)
TEXT_FIELDS = ("prompt", "answer", "reasoning")


def percentile(ordered: list[float], percent: float) -> float:
    """Interpolates between the two nearest values."""
    below, share = divmod((len(ordered) - 1) * percent / 100, 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + (high - low) * share


def timings(records: list[Measurement], name: str) -> list[float]:
    """In order, and of successes only: a quick refusal is not a quick answer."""
    return sorted(value for record in records if not record.error and (value := getattr(record, name)) is not None)


def _distribution(ordered: list[float]) -> dict[str, float] | None:
    if not ordered:
        return None
    percentiles = {f"p{percent}": percentile(ordered, percent) for percent in PERCENTILES}
    return {"mean": statistics.fmean(ordered), "min": ordered[0], **percentiles, "max": ordered[-1]}


def summarise(run: Run) -> Summary:
    records = sorted(run.records, key=lambda record: record.number)
    good = [record for record in records if not record.error]
    duration = max((record.started + record.latency for record in records), default=0)
    output_tokens = sum(record.output_tokens for record in good)
    errors: dict[str, dict[str, Any]] = {}
    for record in records:
        if record.error:
            errors.setdefault(record.error, {"count": 0, "example": record.error_message})["count"] += 1
    return {
        "model": run.model,
        "requests": len(records),
        "succeeded": len(good),
        "failed": len(records) - len(good),
        "errors": errors,
        "retries": dict(Counter(kind for record in records for kind in record.retried)),
        "finish_reasons": dict(Counter(record.finish_reason for record in good)),
        "duration": duration,
        "requests_per_second": len(good) / duration if duration else 0,
        "output_tokens_per_second": output_tokens / duration if duration else 0,
        "input_tokens": sum(record.input_tokens for record in good),
        "output_tokens": output_tokens,
        "tokens_estimated": any(record.tokens_estimated for record in good),
        **{name: _distribution(timings(records, name)) for name in TIMINGS},
        "records": [{k: v for k, v in asdict(record).items() if k not in TEXT_FIELDS} for record in records],
    }


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def table(summaries: list[Summary]) -> list[list[list[str]]]:
    """Sections of rows; each row is a label, then one cell for each model."""

    def per_request(summary: Summary, name: str) -> str:
        about = "~" if summary["tokens_estimated"] else ""
        return f"{about}{summary[name] / summary['succeeded']:,.0f}" if summary["succeeded"] else "-"

    counts = [
        ["Succeeded", *(f"{s['succeeded']:,} of {s['requests']:,}" for s in summaries)],
        *(
            [f"Failed: {kind}", *(str(s["errors"].get(kind, {"count": 0})["count"]) for s in summaries)]
            for kind in sorted({kind for s in summaries for kind in s["errors"]})
        ),
        *(
            [f"Retried: {kind}", *(str(s["retries"].get(kind, 0)) for s in summaries)]
            for kind in sorted({kind for s in summaries for kind in s["retries"]})
        ),
    ]
    times = [
        [
            [f"{title}, {which} (ms)", *(figure(s[name][which] * 1000) if s[name] else "-" for s in summaries)]
            for which in ("mean", "p50", "p90", "p99")
        ]
        for name, title in TIMINGS.items()
        if any(s[name] for s in summaries)
    ]
    volume = [
        ["Requests per second", *(figure(s["requests_per_second"]) for s in summaries)],
        ["Output tokens per second", *(figure(s["output_tokens_per_second"]) for s in summaries)],
        ["Input tokens per request", *(per_request(s, "input_tokens") for s in summaries)],
        ["Output tokens per request", *(per_request(s, "output_tokens") for s in summaries)],
        ["Duration (s)", *(figure(s["duration"]) for s in summaries)],
    ]
    return [counts, *times, volume]


def notes(summaries: list[Summary]) -> list[str]:
    lines = [
        f"{s['model']}: {error['count']} × {kind}: {error['example']}"
        for s in summaries
        for kind, error in s["errors"].items()
    ]
    if any(s["tokens_estimated"] for s in summaries):
        lines.append("~ The endpoint reported no usage, so these token counts are estimates.")
    return lines
