"""`oci-proxy import`: our config from another gateway's."""

import os
import shlex
from pathlib import Path

import click

from oci_proxy.migrate import import_config


@click.command("import")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--output",
    "-o",
    type=click.Path(allow_dash=True),
    default="oci-proxy.yaml",
    show_default=True,
    metavar="FILE",
    help="The new file, or - for stdout. An existing file is never overwritten.",
)
def command(path: Path, output: str) -> None:
    """Write a config from another gateway's.

    PATH is the config.py, models.yaml or env file of jin38324's gateway, the .env of Wang Defa's, a LiteLLM config, or
    a folder that holds one. Nothing in it is run or changed.
    """
    draft = import_config(path)
    if output == "-":
        click.echo(draft.to_yaml(), nl=False)
    else:
        _create(output, draft.to_yaml())
        click.echo(f"Wrote {output} from {draft.source}. Next: oci-proxy check --live --config {shlex.quote(output)}")
    if draft.left_out:
        click.echo("\nNot carried over:", err=output == "-")
    for item in dict.fromkeys(draft.left_out):
        click.echo(f"  - {item}.", err=output == "-")
    for warning in dict.fromkeys(draft.warnings):
        click.echo(f"Warning: {warning}", err=True)


def _create(path: str, text: str) -> None:
    """Readable by its owner alone, since it holds keys."""
    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text)
    except FileExistsError:
        raise click.ClickException(f"{path} already exists, and was left alone. Name another with --output.") from None
    except OSError as error:
        raise click.ClickException(f"{path}: cannot be written: {error.strerror}.") from None
