"""`oci-proxy init`: the example config and the systemd units, for someone who has no clone."""

import shlex
from pathlib import Path

import click

# In a clone these are links into conf/, and a wheel holds their content.
TEMPLATES = Path(__file__).with_name("templates")
CONFIG = "oci-proxy.yaml"
FILES = (CONFIG, "config.schema.json", "oci-proxy.service", "oci-proxy.socket")


@click.command("init")
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Write an example config and the systemd units.

    They go into FOLDER, by default the current one, with the config's schema for editors. A file that exists is never
    overwritten.
    """
    folder = folder.expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            _write(folder / name)
    except OSError as error:
        raise click.ClickException(f"{error.filename or folder}: cannot be written: {error.strerror}.") from None
    config = shlex.quote(str(folder / CONFIG))
    click.echo(f"\nNext, edit {config} and run: oci-proxy check --live --config {config}")


def _write(path: Path) -> None:
    content = (TEMPLATES / path.name).read_bytes()
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        click.echo(f"Kept {path}, which already exists.")
    else:
        click.echo(f"Wrote {path}.")
