"""`oci-proxy bench`: measures an OpenAI-compatible endpoint."""

import asyncio
import json
import math
import random
import re
import signal
import ssl
import sys
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from oci_proxy import __version__
from oci_proxy.core.errors import ConfigError
from oci_proxy.loadtest import outputs, report
from oci_proxy.loadtest.client import Endpoint, base_url
from oci_proxy.loadtest.prompts import BenchPrompt, made_up, read_prompts
from oci_proxy.loadtest.runner import Measurement, Plan, Run, Runner
from oci_proxy.loadtest.summary import Summary, notes, summarise, table
from oci_proxy.process.listeners import raise_open_file_limit
from oci_proxy.settings.files import resolve_path

INPUT_TOKENS = 200
INTERRUPTED = 130


@dataclass(frozen=True)
class Options:
    """The options that are not part of the `Plan`."""

    url: str
    key: str | None
    models: tuple[str, ...]
    timeout: float
    ca_file: Path | None
    prompts: Path | None
    input_tokens: int | None
    min_input_tokens: int | None
    max_input_tokens: int | None
    output: Path | None
    answers: Path | None
    html: Path | None
    force: bool


def _parameters(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    parameters = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE, as in temperature=0.2.")
        if name in ("model", "messages", "stream"):
            raise click.BadParameter(f"{name} is set by --model, --prompts or --no-stream.")
        try:
            word = value.lower() if value.lower() in ("true", "false", "null") else value
            parameters[name] = json.loads(word, parse_constant=str)
        except ValueError as error:
            if value.startswith(("{", "[")):
                raise click.BadParameter(f"the value of {name} is not valid JSON: {error}.") from None
            parameters[name] = value
    return parameters


def _finite(_context: click.Context, _option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter("must be a number above 0.")
    return value


count_option = partial(click.option, type=click.IntRange(min=1), metavar="N")
file_option = partial(click.option, type=resolve_path, metavar="FILE")


@click.command("bench", context_settings={"show_default": True})
@click.option("--url", required=True, help="The base URL as a client would give it, such as http://127.0.0.1:8080/v1.")
@click.option("--key", envvar="OPENAI_API_KEY", help="The API key. Default: OPENAI_API_KEY.")
@click.option("--model", "models", multiple=True, help="Repeat it to compare models. Default: the first listed.")
@count_option("--requests", default=20, help="Measured requests for each model.")
@count_option("--concurrency", help="Requests in flight at once. Default: 1.")
@click.option("--rate", type=float, callback=_finite, help="Start this many per second, however many are in flight.")
@click.option("--arrivals", type=click.Choice(["even", "poisson"]), default="even", help="How --rate spaces them.")
@click.option("--stream/--no-stream", default=True, help="Ask for streamed or whole replies.")
@count_option("--warmup", type=click.IntRange(min=0), default=0, help="Unmeasured requests sent first.")
@count_option("--retries", type=click.IntRange(0, 100), default=0, help="Further tries after a temporary failure.")
@click.option("--timeout", default=300.0, callback=_finite, help="Seconds for one try.")
@click.option(
    "--param",
    "parameters",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parameters,
    help="An extra request field, as JSON or text; null leaves the field out. May be repeated.",
)
@file_option("--prompts", help="Text with one prompt per line, JSON or JSON Lines, an image, or a folder of images.")
@count_option("--input-tokens", help=f"Length of the made-up prompts. Default: {INPUT_TOKENS}.")
@count_option("--min-input-tokens", help="Skip shorter prompts in the file.")
@count_option("--max-input-tokens", help="Skip longer prompts in the file.")
@count_option("--max-output-tokens", default=256, help="The limit on each answer.")
@click.option("--seed", type=int, help="Repeats the made-up prompts and Poisson arrivals. Default: a new one.")
@file_option("--ca-file", help="Certificates to trust for https.")
@file_option("--output", help="Save the figures and every request's timings as JSON.")
@file_option("--answers", help="Save every prompt and answer as JSON Lines.")
@file_option("--html", help="Save a self-contained report with plots.")
@click.option("--force", is_flag=True, help="Replace those files if they exist.")
def command(**given: Any) -> None:
    """Measure any OpenAI-compatible endpoint. Ctrl-C keeps what was measured."""
    if given["rate"] and given["concurrency"]:
        raise click.UsageError("Give --concurrency or --rate, not both.")
    if given["prompts"] and given["input_tokens"]:
        raise click.UsageError("--input-tokens is for made-up prompts. With --prompts, use --max-input-tokens.")
    if not given["prompts"] and (given["min_input_tokens"] or given["max_input_tokens"]):
        raise click.UsageError("The limits on input are for --prompts. For made-up prompts, use --input-tokens.")
    given["concurrency"] = None if given["rate"] else given["concurrency"] or 1
    given["input_tokens"] = None if given["prompts"] else given["input_tokens"] or INPUT_TOKENS
    given["seed"] = random.randrange(10**6) if given["seed"] is None else given["seed"]
    plan = Plan(**{field.name: given.pop(field.name) for field in fields(Plan)})
    raise_open_file_limit()
    try:
        sys.exit(asyncio.run(_bench(plan, Options(**given))))
    except ConfigError as error:
        raise click.ClickException(_printable(str(error))) from None


async def _bench(plan: Plan, options: Options) -> int:
    url, prompt_for = base_url(options.url), _prompt_source(plan, options)
    destinations = [path for path in (options.output, options.answers, options.html) if path]
    outputs.check_destinations(destinations, options.prompts, options.force)
    started = datetime.now(UTC).isoformat(timespec="seconds")
    runs: list[Run] = []
    async with aclosing(Endpoint(url, _key(options.key), options.timeout, _tls(options.ca_file))) as endpoint:
        named = [name.strip() for names in options.models for name in names.split(",") if name.strip()]
        models = list(dict.fromkeys(named)) or [await endpoint.first_model()]
        measuring = asyncio.create_task(_measure(Runner(endpoint, plan, prompt_for), plan, models, runs))
        # The handlers stay until the loop closes, so a second Ctrl-C cannot cut the saving short.
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(stop) is not signal.SIG_IGN:
                with suppress(RuntimeError):  # only the main thread gets signals
                    asyncio.get_running_loop().add_signal_handler(stop, measuring.cancel)
        await asyncio.wait([measuring])

    if any(run.records for run in runs):
        limits = ("timeout", "input_tokens", "min_input_tokens", "max_input_tokens")
        source = {"prompts": options.prompts and options.prompts.name} | {n: getattr(options, n) for n in limits}
        results: dict[str, Any] = {
            "version": __version__,
            "url": str(url.with_query(None)),
            "started": started,
            "interrupted": sum(len(run.records) for run in runs) < len(models) * plan.requests,
            "settings": asdict(plan) | source,
            "models": [summarise(run) for run in runs],
        }
        try:
            _save(options, results, runs)
        finally:
            _show(report.describe(results["settings"]), results["models"])
    if measuring.cancelled():
        _say(f"Interrupted after {sum(len(run.records) for run in runs)} requests; those in flight were left out.")
        return INTERRUPTED
    measuring.result()
    for run in runs:
        if all(record.error for record in run.records):
            raise ConfigError(f"Every request to {run.model} failed: {run.records[0].error_message}")
    return 0


def _key(given: str | None) -> str | None:
    key = (given or "").strip().removeprefix("Bearer ")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError("The key holds a line break or a character outside ASCII. Copy it again.")
    return key or None


def _tls(ca_file: Path | None) -> ssl.SSLContext | None:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else None
    except OSError as error:
        raise ConfigError(f"{ca_file}: cannot be read as PEM certificates: {error.strerror}") from None


def _prompt_source(plan: Plan, options: Options) -> Callable[[int], BenchPrompt]:
    if options.prompts is None:
        return partial(made_up, options.input_tokens or INPUT_TOKENS, plan.seed)
    found = read_prompts(options.prompts)
    kept = [p for p in found if (options.min_input_tokens or 0) <= p.tokens <= (options.max_input_tokens or math.inf)]
    if not kept:
        lengths = f"{min(p.tokens for p in found)} to {max(p.tokens for p in found)}"
        raise ConfigError(f"{options.prompts}: no prompt is within the limits; they have about {lengths} tokens.")
    if len(kept) < len(found):
        _say(f"Skipped {len(found) - len(kept)} of {len(found)} prompts, which are outside the limits on input.")
    if len(kept) < plan.requests:
        _say(f"Repeating {len(kept)} prompts for {plan.requests} requests; a prompt cache may flatter the figures.")
    return lambda number: kept[number % len(kept)]


async def _measure(runner: Runner, plan: Plan, models: list[str], runs: list[Run]) -> None:
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("[red]{task.fields[failures]}"))
    with Progress(TextColumn("{task.description}", markup=False), *columns, console=Console(stderr=True)) as progress:

        def tracker(label: str, total: int, records: list[Measurement]) -> Callable[[Measurement], None]:
            bar: TaskID = progress.add_task(_printable(label), total=total, failures="")
            failed = 0

            def track(record: Measurement) -> None:
                nonlocal failed
                records.append(record)
                failed += bool(record.error)
                progress.update(bar, advance=1, failures=f"{failed} failed" if failed else "")

            return track

        for model in models:
            if plan.warmup:
                # Its prompts come after the measured ones, so that it fills no cache for them.
                numbers = range(plan.requests, plan.requests + plan.warmup)
                await runner.send_all(model, numbers, tracker(f"{model} (warm-up)", plan.warmup, []))
            runs.append(Run(model))
            await runner.send_all(model, range(plan.requests), tracker(model, plan.requests, runs[-1].records))


def _save(options: Options, results: dict[str, Any], runs: list[Run]) -> None:
    contents: list[tuple[Path | None, Callable[[], str]]] = [
        (options.output, lambda: json.dumps(results, indent=2, ensure_ascii=False) + "\n"),
        (options.answers, lambda: outputs.answers_as_lines(runs)),
        (options.html, lambda: report.render(results, runs, with_answers=bool(options.answers))),
    ]
    try:
        saved = [(path, outputs.save(path, content(), options.force)) for path, content in contents if path]
    except OSError as error:
        raise ConfigError(f"The results cannot be saved, even in the temporary folder: {error.strerror}.") from None
    for path, place in saved:
        _say(f"Saved {path}" if place == path else f"{path} was taken or cannot be written. Saved {place} instead.")


def _show(title: str, summaries: list[Summary]) -> None:
    grid = Table(box=box.ROUNDED)
    grid.add_column(no_wrap=True)
    for summary in summaries:
        grid.add_column(Text(_printable(summary["model"])), justify="right", overflow="fold", min_width=8)
    for rows in table(summaries):
        for row in rows:
            grid.add_row(*row, style="red" if row[0].startswith("Failed") else None)
        grid.add_section()
    click.echo(_printable(title))
    Console().print(grid, crop=False)
    for note in notes(summaries):
        click.echo(_printable(note))


def _say(message: str) -> None:
    click.echo(_printable(message), err=True)


def _printable(text: str) -> str:
    """Replaces control characters, so that a server's text cannot control the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)
