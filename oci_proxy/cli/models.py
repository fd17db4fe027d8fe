"""`oci-proxy models`: lists the configured and the discovered models."""

import asyncio
import json
import time
from pathlib import Path

import click
import structlog
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from oci_proxy.catalog.catalog import Catalog
from oci_proxy.catalog.discovery import refresh
from oci_proxy.catalog.model import ServedModel
from oci_proxy.cli.options import config_option
from oci_proxy.settings import Settings, load_settings
from oci_proxy.upstream.pool import Pool


@click.command("models")
@config_option
@click.option("--format", "form", type=click.Choice(["table", "json"], case_sensitive=False), default="table")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
def command(config: Path | None, form: str, as_json: bool) -> None:
    """List the models that the proxy would serve."""
    settings = load_settings(config)
    catalog = Catalog(settings)
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # failures are printed below
    if settings.discovery:
        asyncio.run(_discover(settings, catalog))
    models, now = catalog.models(), int(time.time())
    if as_json or form == "json":
        rows = [model.describe(now, now) for model in models]
        click.echo(json.dumps(rows, indent=2, ensure_ascii=False))
    else:
        console = Console()
        Console(width=None if console.is_terminal else 1000).print(_table(models, now))


async def _discover(settings: Settings, catalog: Catalog) -> None:
    pool = Pool(settings)
    try:
        failures = await asyncio.gather(*(refresh(catalog, member.upstream) for member in pool.members))
    finally:
        await pool.aclose()
    for member, failure in zip(pool.members, failures, strict=True):
        if failure:
            click.echo(f"The upstream {member.name} could not be listed: {failure.cause or failure.message}", err=True)


def _table(models: list[ServedModel], now: int) -> Table:
    numbers = (Column(title, justify="right") for title in ("Context", "Output"))
    titles = ("Can", "Source", "Upstreams", "Deprecated", "Retires", "Aliases")
    table = Table(Column("Model", no_wrap=True), "Kind", *numbers, *titles, box=None)
    for model in models:
        body = model.describe(now, now)
        facts = body["metadata"]
        cells = (
            model.name,
            facts["kind"],
            *(f"{facts[name]:,}" if facts[name] else "" for name in ("context", "max_output")),
            " ".join(name for name in ("tools", "vision", "reasoning") if facts[name]),
            ", ".join([model.source, *(name for name in ("dedicated", "external", "split") if facts[name])]),
            ", ".join(sorted(model.upstreams)) or "all",
            *((body[name] or "")[:10] for name in ("deprecated_at", "retires_at")),
            ", ".join(facts["aliases"]),
        )
        table.add_row(*map(Text, cells))  # as Text, so that a name is never read as markup
    return table
