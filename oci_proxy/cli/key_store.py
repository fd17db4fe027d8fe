"""How the commands that manage keys and teams reach the store, and the options that they share."""

import os
import pwd
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click
import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.settings import load_settings
from oci_proxy.state.audit import Actor
from oci_proxy.state.directory import HEAD
from oci_proxy.state.location import is_absent, make_store
from oci_proxy.state.registry import Registry
from oci_proxy.state.store import StoreError, transact

Command = Callable[..., None]
TIMEOUT = 10


class WholeNumber(click.IntRange):
    """Names itself in plain words when a value is refused."""

    name = "whole number"


COUNT = WholeNumber(min=1)


def limit_options(command: Command) -> Command:
    option = click.option
    periods = click.Choice(["daily", "monthly"], case_sensitive=False)
    return _with(
        command,
        option("--models", multiple=True, metavar="NAMES", help="Names or patterns, with commas. Default: all models."),
        option("--requests-per-minute", type=COUNT, metavar="N", help="Max requests in a minute."),
        option("--tokens-per-minute", type=COUNT, metavar="N", help="Max input plus output tokens in a minute."),
        option("--max-concurrent", type=COUNT, metavar="N", help="Max requests in flight at once."),
        option("--budget-tokens", type=COUNT, metavar="N", help="Max tokens in a budget period."),
        option("--budget-cost", metavar="AMOUNT", help="Max money in a budget period; needs `prices`."),
        option("--budget-period", type=periods, help="Default: monthly."),
    )


def stored_options(command: Command) -> Command:
    return _with(
        limit_options(command),
        click.option("--upstreams", multiple=True, metavar="NAMES", help="The only upstreams that it may reach."),
        click.option("--external-models/--no-external-models", default=None, help="Models that run outside OCI."),
        click.option("--set", "others", multiple=True, metavar="FIELD=VALUE", help="Any other field. Can be repeated."),
    )


clear_option = click.option(
    "--clear", multiple=True, metavar="FIELD", help="Restore a field's default, as for budget or budget-cost."
)


def fields_from(options: dict[str, Any]) -> Json:
    """The options that were given, as the fields of a key or team."""
    given = {name: value for name, value in options.items() if value is not None and value != ()}
    fields: Json = {name.replace("-", "_"): None for name in given.pop("clear", ())}
    for setting in given.pop("others", ()):
        name, equals, value = setting.partition("=")
        if not equals:
            raise click.UsageError("--set takes FIELD=VALUE.")
        fields[name.strip().replace("-", "_")] = value
    fields |= {name: ",".join(value) if isinstance(value, tuple) else value for name, value in given.items()}
    parts = [name for name in fields if name.startswith(("budget_", "budget."))]
    if budget := {name[len("budget_") :]: fields.pop(name) for name in parts}:
        fields["budget"] = budget
    return fields


def patch_from(options: dict[str, Any]) -> Json:
    if not (fields := fields_from(options)):
        raise click.UsageError("Give an option that says what to change.")
    return fields


def run(config: Path | None, work: Callable[[Registry], Any], *, writes: bool = True, creates: bool = False) -> None:
    """Prints the result as JSON. The store is named too, since another user or config may mean another one."""
    settings, actor = load_settings(config), Actor(_user(), "command")
    with closing(make_store(settings.state, TIMEOUT)) as store:
        if not creates and is_absent(settings.state):
            advice = "Give the server's config with --config, and run this as the server's user."
            raise click.ClickException(f"There is no state file at {store.place}. {advice}")
        try:
            result = transact(store, lambda tx: work(Registry(tx, settings, actor)), [HEAD] if writes else [])
        except StoreError as error:
            raise click.ClickException(f"{store.place}: cannot be used: {error.cause}.") from None
        except ProxyError as error:
            raise click.ClickException(error.message) from None
    click.echo(orjson.dumps(result, option=orjson.OPT_INDENT_2))
    if writes:
        click.echo(f"Saved in {store.place}.{' The key is shown only this once.' if 'key' in result else ''}", err=True)


def _user() -> str:
    name = f"uid {os.getuid()}"
    with suppress(KeyError):  # A container's user may have no name.
        name = pwd.getpwuid(os.getuid()).pw_name
    return f"{caller} (as {name})" if (caller := os.environ.get("SUDO_USER")) else name


def _with(command: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command
