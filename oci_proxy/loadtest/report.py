"""The HTML report: one file, with no script and nothing to fetch."""

from html import escape
from importlib.resources import files
from itertools import accumulate
from typing import Any

from oci_proxy.loadtest.plots import COLOURS, Series, plot
from oci_proxy.loadtest.runner import Run
from oci_proxy.loadtest.summary import TIMINGS, figure, notes, percentile, table, timings

SAMPLE_ANSWERS = 5
SAMPLE_CHARACTERS = 4000


def describe(settings: dict[str, Any]) -> str:
    load = f"{settings['rate']:g} per second" if settings["rate"] else f"{settings['concurrency']} at a time"
    mode = "streamed" if settings["stream"] else "whole"
    prompts = settings["prompts"] or f"made-up prompts of about {settings['input_tokens']:,} tokens"
    extras = "".join(f", {name}={value}" for name, value in settings["parameters"].items())
    return f"{settings['requests']:,} {mode} requests per model, {load}, from {prompts}{extras}"


def render(results: dict[str, Any], runs: list[Run], with_answers: bool) -> str:
    summaries = results["models"]
    names = [f'<span class="model c{at % COLOURS}">{escape(run.model)}</span>' for at, run in enumerate(runs)]
    sections = "".join(f"<tbody>{''.join(map(_row, rows))}</tbody>" for rows in table(summaries))
    stopped = '<p class="alert">Interrupted: these are the requests that had finished.</p>'
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Benchmark of {escape(results["url"])}</title>
<style>{files(__package__).joinpath("report.css").read_text("utf-8")}</style>
<h1>Benchmark of {escape(results["url"])}</h1>
<p>{escape(describe(results["settings"]))}.</p>
<p>Started {results["started"]}.</p>
{stopped if results["interrupted"] else ""}
<h2>Figures</h2>
<div class="card"><table>
<thead><tr><td></td>{"".join(f'<th scope="col">{name}</th>' for name in names)}</tr></thead>{sections}
</table></div>
{"".join(f"<p>{escape(note)}</p>" for note in notes(summaries))}
<h2>Plots</h2>
<p>{" ".join(names)}</p>
<div class="plots">{"".join(_plots(runs))}</div>
{_answers(runs, names) if with_answers else ""}
</html>
"""


def _row(cells: list[str]) -> str:
    label, *values = map(escape, cells)
    alert = ' class="alert"' if label.startswith("Failed") else ""
    return f'<tr{alert}><th scope="row">{label}</th>{"".join(f"<td>{value}</td>" for value in values)}</tr>'


def _plots(runs: list[Run]) -> list[str]:
    curves: dict[str, list[Series]] = {name: [] for name in TIMINGS}
    timeline, output, lengths = [], [], []
    for colour, run in enumerate(runs):
        for name in TIMINGS:
            if ordered := timings(run.records, name):
                points = [(float(percent), percentile(ordered, percent) * 1000) for percent in range(101)]
                curves[name].append(Series(run.model, colour, points))
        good = sorted((r for r in run.records if not r.error), key=lambda r: r.started + r.latency)
        failed = [r for r in run.records if r.error]
        for records, style in ((good, "dots"), (failed, "crosses")):
            timeline.append(Series(run.model, colour, sorted((r.started, r.latency * 1000) for r in records), style))
        if good:
            ends = [0.0, *(r.started + r.latency for r in good)]
            totals = accumulate((float(r.output_tokens) for r in good), initial=0.0)
            output.append(Series(run.model, colour, list(zip(ends, totals, strict=True))))
            lengths.append(Series(run.model, colour, sorted((r.output_tokens, r.latency * 1000) for r in good), "dots"))
    return [
        *(plot(title, "percentile", "ms", curves[name]) for name, title in TIMINGS.items()),
        plot("Each request's latency (× failed)", "started at, s", "ms", timeline),
        plot("Output so far", "s", "tokens", output),
        plot("Latency by length of answer", "output tokens", "ms", lengths),
    ]


def _answers(runs: list[Run], names: list[str]) -> str:
    parts = ["<h2>The first answers</h2>"]
    for run, name in zip(runs, names, strict=True):
        for record in sorted(run.records, key=lambda record: record.number)[:SAMPLE_ANSWERS]:
            ending = escape(record.error or record.finish_reason or "")
            parts.append(f"<details><summary>{name} #{record.number}: {figure(record.latency * 1000)} ms, {ending}")
            parts.append("</summary>")
            for title, text in (("Prompt", record.prompt), ("Reasoning", record.reasoning), ("Answer", record.answer)):
                if text:
                    cut = "…" if len(text) > SAMPLE_CHARACTERS else ""
                    parts.append(f"<p>{title}</p><pre>{escape(text[:SAMPLE_CHARACTERS])}{cut}</pre>")
            parts.append("</details>")
    return "".join(parts)
