"""`oci-proxy emulate`: a local OCI Generative AI."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import click
import yaml
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey, RSAPublicKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key

from oci_proxy.core.errors import ConfigError
from oci_proxy.emulator import Emulator, Failure, Identity, Quota, Switches
from oci_proxy.emulator.identity import fingerprint_of
from oci_proxy.settings.files import read_text
from oci_proxy.upstream.config_file import Value, read_profiles

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
SECONDS = click.FloatRange(0, 3600)
SWITCHES = {switch.name: switch.metadata["effect"] for switch in fields(Switches)}


@click.command(
    "emulate", epilog="\b\nSwitches:\n" + "\n".join(f"  {name}: {effect}" for name, effect in SWITCHES.items())
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8081, type=click.IntRange(0, 65535), show_default=True, help="0 picks a free one.")
@click.option("--tls", is_flag=True, help="Serve HTTPS under a throw-away certificate authority.")
@click.option("--region", default="us-chicago-1", show_default=True, help="The region to play.")
@click.option("--first-token-delay", default=0.0, type=SECONDS, metavar="SECONDS", help="Wait before the first token.")
@click.option("--token-interval", default=0.0, type=SECONDS, metavar="SECONDS", help="Wait between tokens.")
@click.option("--answer-tokens", default=0, type=click.IntRange(0), metavar="N", help="Fill text answers to N tokens.")
@click.option("--failure", type=click.Choice([str(failure) for failure in Failure]), help="Play a standing failure.")
@click.option(
    "--quota",
    "quotas",
    multiple=True,
    type=Quota.parse,
    metavar="LIMIT[,FIELD=VALUE...]",
    help="Throttle each model past this, such as 600,kind=sliding. Fields: kind (bucket, fixed or sliding), unit "
    "(requests or tokens), window, burst, swing, penalty and model.",
)
@click.option("--switch", "switches", multiple=True, type=click.Choice(SWITCHES), metavar="NAME", help="See below.")
@click.option("--replay", "captures", multiple=True, type=FILE, help="Play the captures of `oci-proxy verify`.")
@click.option("--oci-config", "configs", multiple=True, type=FILE, help="Trust the keys of this OCI config file.")
@click.option("--public-key", "public_keys", multiple=True, type=FILE, help="Trust this public key, in PEM.")
@click.option("--genai-key", "bearer_keys", multiple=True, metavar="KEY", help="Trust this bearer key.")
@click.option(
    "--write-config",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a throw-away key, an OCI config and a proxy config into this folder, and trust that key.",
)
def command(
    failure: str | None,
    quotas: tuple[Quota, ...],
    switches: tuple[str, ...],
    captures: tuple[Path, ...],
    configs: tuple[Path, ...],
    public_keys: tuple[Path, ...],
    bearer_keys: tuple[str, ...],
    folder: Path | None,
    **options: Any,
) -> None:
    """Run a local OCI Generative AI, for trying and testing without a tenancy."""
    oci = Emulator(**options)
    oci.failure, oci.switches = failure, Switches(**dict.fromkeys(switches, True))
    oci.set_quotas(*quotas)
    oci.bearer_keys = set(bearer_keys)
    oci.accept_unknown_keys = not (configs or public_keys or bearer_keys or folder)
    for path in captures:
        with explained(f"Cannot replay {path}"):
            oci.replay.load(path.read_text(encoding="utf-8-sig"))
    for path in configs:
        with explained(f"Cannot use the OCI config {path}"):
            trust_profiles(oci, path)
    for path in public_keys:
        with explained(f"Cannot use {path} as a public key"):
            key = load_pem_public_key(path.read_bytes())
            if not isinstance(key, RSAPublicKey):
                raise ValueError("OCI takes only RSA keys")
            oci.trust(fingerprint_of(key), key)
    asyncio.run(serve(oci, folder))


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except (ConfigError, OSError, TypeError, ValueError) as error:
        raise click.ClickException(f"{what}: {error}") from None


def read_private_key(path: Path, pass_phrase: str = "") -> RSAPrivateKey:
    pem = path.read_bytes()
    key = load_pem_private_key(pem, pass_phrase.encode() if b"ENCRYPTED" in pem else None)
    if not isinstance(key, RSAPrivateKey):
        raise ValueError("OCI takes only RSA keys")
    return key


def trust_profiles(oci: Emulator, path: Path) -> None:
    """A profile that cannot be used is skipped with a warning, since real files often hold stale ones."""
    trusted = False
    for name, values in read_profiles(path).items():
        if "key_file" not in values:
            continue
        profile = {key: value.text for key, value in values.items()}
        key_file, phrase = Path(profile["key_file"]).expanduser(), values.get("pass_phrase", Value("", ""))
        try:
            try:
                key = read_private_key(key_file, phrase.text).public_key()
            except (TypeError, ValueError):  # the quotes or the `#` may be part of the pass phrase
                key = read_private_key(key_file, phrase.literal).public_key()
            oci.trust(f"{profile.get('tenancy')}/{profile.get('user')}/{fingerprint_of(key)}", key)
            if token_file := profile.get("security_token_file"):
                oci.trust(f"ST${read_text(Path(token_file)).strip()}", key)
            trusted = True
        except (ConfigError, OSError, TypeError, ValueError) as error:
            click.echo(f"Skipping the profile {name} of {path}: {error}", err=True)
    if not trusted:
        raise ValueError("no profile has a usable key_file")


def write_config(oci: Emulator, folder: Path) -> Path:
    """Returns the proxy's config file. The key of an earlier run is kept, so that a running proxy keeps working."""
    folder.mkdir(parents=True, exist_ok=True)
    key_file, oci_config = folder / "emulator-key.pem", folder / "emulator-oci-config"
    if key_file.exists():
        identity = Identity(read_private_key(key_file))
    else:
        identity = Identity.generate()
        key_file.touch(mode=0o600)
        key_file.write_text(identity.key_content)
    upstream = oci.upstream(identity, config_file=str(oci_config), project_id=oci.project.id)
    del upstream["key_content"]
    profile = {name: upstream.pop(name) for name in ("user", "tenancy", "fingerprint", "region")}
    oci_config.touch(mode=0o600)
    oci_config.write_text("[DEFAULT]\n" + "".join(f"{k}={v}\n" for k, v in {**profile, "key_file": key_file}.items()))
    if oci.ca_file:
        upstream["ca_file"] = str(folder / "emulator-ca.pem")
        Path(upstream["ca_file"]).write_bytes(oci.ca_file.read_bytes())
    proxy_config = folder / "emulator-proxy.yaml"
    proxy_config.write_text(yaml.safe_dump({"upstreams": [upstream]}, sort_keys=False))
    return proxy_config


async def serve(oci: Emulator, folder: Path | None) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    try:
        with explained(f"Cannot listen on {oci.host}:{oci.port}"):
            await oci.start()
        lines = [f"OCI emulator on {oci.url} ({oci.region}). Its answers are made up: no model runs here."]
        if oci.accept_unknown_keys:
            lines.append(
                "No key was named, so a signature is checked in everything but its RSA part, and any sk- bearer key "
                "passes.\nUse --oci-config, --public-key, --genai-key or --write-config to refuse unknown keys."
            )
        else:
            lines.append("Only the keys that you named are trusted; others get 401.")
        if oci.ca_file:
            lines.append(f"Certificate authority: {oci.ca_file}")
        if oci.replay:
            lines.append(f"Replaying {len(oci.replay)} captures. Any other request gets the emulator's own answer.")
        if oci.failure:
            lines.append(f"Playing the failure {oci.failure}.")
        if folder:
            with explained(f"Cannot write the config into {folder}"):
                config = write_config(oci, folder.absolute())
            lines.append(f"\n{config.read_text()}\nStart the proxy with: oci-proxy serve --config {config}")
        click.echo("\n".join(lines))
        await stopping.wait()
    finally:
        await oci.stop()
