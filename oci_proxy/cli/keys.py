"""`oci-proxy keys`: makes clients' keys."""

import textwrap
from typing import Any

import click
import yaml
from pydantic import ValidationError

from oci_proxy.settings import ApiKey
from oci_proxy.settings.errors import explain
from oci_proxy.settings.sections import new_key

COUNT = click.IntRange(min=1)


@click.group("keys")
def command() -> None:
    """Make keys for clients."""


@command.command()
@click.argument("name")
@click.option("--models", multiple=True, metavar="NAMES", help="Names or patterns, with commas. Default: all models.")
@click.option("--requests-per-minute", type=COUNT, metavar="N", help="Max requests in a minute.")
@click.option("--tokens-per-minute", type=COUNT, metavar="N", help="Max input plus output tokens in a minute.")
@click.option("--max-concurrent", type=COUNT, metavar="N", help="Max requests in flight at once.")
@click.option("--budget-tokens", type=COUNT, metavar="N", help="Max tokens in a budget period.")
@click.option("--budget-cost", metavar="AMOUNT", help="Max money in a budget period; needs `prices`.")
@click.option(
    "--budget-period", type=click.Choice(["daily", "monthly"], case_sensitive=False), help="Default: monthly."
)
@click.option("--expires", metavar="DATE", help="Refuse it from this date or time, such as 2030-01-31.")
@click.option("--admin", is_flag=True, default=None, help="May read metrics and the console, and withdraw models.")
def new(name: str, models: tuple[str, ...], **options: Any) -> None:
    """Print a new key, once, and the hashed entry for the config."""
    given = {option: value for option, value in options.items() if value is not None}
    budget = {option.removeprefix("budget_"): given.pop(option) for option in list(given) if "budget_" in option}
    limits = given | ({"budget": budget} if budget else {}) | ({"models": ",".join(models)} if models else {})
    secret = new_key()
    try:
        key = ApiKey.model_validate({"name": name, "key": secret, **limits})
    except ValidationError as error:
        raise click.ClickException(str(explain(error, ApiKey, limits))) from None
    if key.has_expired:
        raise click.ClickException(f"expires: {key.expires:%Y-%m-%d %H:%M %Z} has already passed.")
    entry = {"name": key.name, "key_hash": f"sha256:{key.digest.hex()}"}
    entry |= key.model_dump(mode="json", exclude_unset=True, exclude={"name", "key"})
    click.echo(f"The key, which is shown only this once:\n\n  {secret}\n\nIts entry for the config file:\n\napi_keys:")
    click.echo(textwrap.indent(yaml.safe_dump([entry], sort_keys=False, allow_unicode=True), "  "), nl=False)
