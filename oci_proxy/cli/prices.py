"""`oci-proxy prices`: prints Oracle's public price list as the `prices` setting."""

import asyncio
import json
import re
from pathlib import Path

import aiohttp
import click
import yaml

from oci_proxy.catalog.price_list import convert
from oci_proxy.core.conversation import Json
from oci_proxy.settings.files import read_text

ORACLE_URL = "https://apexapps.oracle.com/pls/apex/cetools/api/v1/products/"
TIMEOUT = 60


@click.command("prices")
@click.argument("source", default=ORACLE_URL, metavar="[FILE_OR_URL]")
@click.option(
    "--currency", default="USD", show_default=True, metavar="CODE", help="One that Oracle lists, such as EUR."
)
@click.option("--format", "form", type=click.Choice(["yaml", "json"], case_sensitive=False), default="yaml")
def command(source: str, currency: str, form: str) -> None:
    """Print `prices` for the config, from Oracle's public price list or a saved copy of it."""
    currency = currency.strip().upper()
    if not re.fullmatch("[A-Z]{3}", currency):
        raise click.BadParameter("must be three letters, such as USD.", param_hint="--currency")
    is_url = source.lower().startswith(("http://", "https://"))
    text = asyncio.run(_fetch(source, currency)) if is_url else read_text(Path(source))
    result = convert(_items(text, source), currency)
    for note in result.notes:
        click.echo(note, err=True)
    if not result.prices:
        raise click.ClickException(f"{source} prices none of the models in {currency}.")
    if form == "json":
        click.echo(json.dumps({"prices": result.prices}, indent=2))
        return
    click.echo(f"# Oracle's pay-as-you-go list prices, in {currency}.\nprices:")
    for model, price in result.prices.items():
        entry = yaml.safe_dump(price, default_flow_style=True, sort_keys=False, width=1000).strip()
        click.echo(f"  {json.dumps(model)}: {entry}  # {' '.join(result.parts[model])}")


async def _fetch(url: str, currency: str) -> str:
    query = {} if "currencyCode=" in url else {"currencyCode": currency}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT), trust_env=True) as http,
            http.get(url, params=query, raise_for_status=True) as reply,
        ):
            return await reply.text(errors="replace")
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = str(error) or f"no answer came within {TIMEOUT} s"
        advice = "Save the list on a machine that can reach it, and give the file."
        raise click.ClickException(f"{url} cannot be fetched: {cause}. {advice}") from None


def _items(text: str, source: str) -> list[Json]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"{source} is not JSON: {error}.") from None
    items = document.get("items") if isinstance(document, dict) else document
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise click.ClickException(f"{source} is not Oracle's price list, which has an array of `items`.")
    return items
