"""`oci-proxy batch`: runs a JSON Lines file as a batch, and writes its results."""

import asyncio
import hashlib
import ssl
import time
from pathlib import Path
from typing import Any

import aiohttp
import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from oci_proxy.apis.batches.lines import endpoint_of, json_lines
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ConfigError
from oci_proxy.loadtest.client import base_url
from oci_proxy.settings import Limits

ENDED = ("completed", "failed", "expired", "cancelled")
DIGEST = "oci_proxy_input_sha256"  # In a batch's metadata, it lets a later run find the batch.
FIRST_POLL, MAX_POLL = 0.2, 2
MAX_OUTAGE = 600  # seconds for which a proxy that was reached before may be away
PIECE_BYTES = 1024 * 1024
INTERRUPTED = 130

_PATH = click.Path(path_type=Path, dir_okay=False)


@click.command("batch")
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False, exists=True))
@click.option("--url", default="http://127.0.0.1:8080/v1", show_default=True, help="The proxy's base URL.")
@click.option("--key", envvar="OPENAI_API_KEY", help="The API key. Default: OPENAI_API_KEY.")
@click.option("--ca-file", type=_PATH, help="Trust these certificates.")
@click.option("--output", type=_PATH, help="Where the answers go. Default: NAME.results.jsonl beside FILE.")
@click.option("--errors", type=_PATH, help="Where the failures go. Default: NAME.errors.jsonl beside FILE.")
@click.option("--again", is_flag=True, help="Start a new batch even if this file has one.")
def command(
    file: Path, url: str, key: str | None, ca_file: Path | None, output: Path | None, errors: Path | None, again: bool
) -> None:
    """Upload FILE, run it as a batch, show its progress and write its results.

    The batch goes on if this command stops. Run it again with the same file to pick the batch up.
    It exits with 1 unless every request succeeded.
    """
    targets = output or file.with_suffix(".results.jsonl"), errors or file.with_suffix(".errors.jsonl")
    if len({path.resolve() for path in (file, *targets)}) < 3:
        raise click.UsageError("FILE, --output and --errors must be three different files.")
    for target in targets:
        if not target.parent.is_dir():
            raise ConfigError(f"{target.parent}: there is no such folder.")
    try:
        batch = asyncio.run(_run(file, str(base_url(url).with_query(None)), key, ca_file, targets, again=again))
    except KeyboardInterrupt:
        click.echo("Stopped watching. Run the same command to pick the batch up.", err=True)
        raise SystemExit(INTERRUPTED) from None
    except (aiohttp.ClientError, OSError) as error:
        raise ConfigError(f"{error or type(error).__name__}. Run the same command to go on.") from None
    for problem in (batch.get("errors") or {}).get("data", []):
        click.echo(
            f"{file}{', line ' + str(problem['line']) if problem['line'] else ''}: {problem['message']}", err=True
        )
    counts = batch["request_counts"]
    click.echo(f"The batch is {batch['status']}: {counts['completed']} succeeded and {counts['failed']} failed.")
    if counts["failed"] or batch["status"] != "completed":
        raise SystemExit(1)


async def _run(
    file: Path, url: str, key: str | None, ca_file: Path | None, targets: tuple[Path, Path], *, again: bool
) -> Json:
    async with aiohttp.ClientSession(
        f"{url}/",
        headers={"Authorization": f"Bearer {key.strip()}"} if key else None,
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca_file)),
        timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=300),
        raise_for_status=_explain,
    ) as http:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        if batch := None if again else await _find(http, digest):
            click.echo(f"Picking up {batch['id']}. For a new batch, add --again.", err=True)
        else:
            batch = await _create(http, file, digest)
            click.echo(f"Started {batch['id']}.", err=True)
        batch = await _follow(http, batch)
        for file_id, target in zip((batch["output_file_id"], batch["error_file_id"]), targets, strict=True):
            if file_id:
                await _download(http, file_id, target)
        return batch


async def _explain(response: aiohttp.ClientResponse) -> None:
    if response.status >= 500:
        response.raise_for_status()
    if not response.ok:
        try:
            message = (await response.json())["error"]["message"]
        except (aiohttp.ContentTypeError, ValueError, LookupError, TypeError):
            message = "Check --url."
        raise ConfigError(f"{response.url} answered {response.status}. {message}")


async def _ask(http: aiohttp.ClientSession, method: str, path: str, **options: Any) -> Json:
    async with http.request(method, path, **options) as response:
        body: Json = await response.json()
        return body


async def _find(http: aiohttp.ClientSession, digest: str) -> Json | None:
    query = {"limit": "100"}
    while True:
        page = await _ask(http, "GET", "batches", params=query)
        found = next((one for one in page["data"] if (one["metadata"] or {}).get(DIGEST) == digest), None)
        if found or not page["has_more"]:
            return found
        query["after"] = page["last_id"]


async def _create(http: aiohttp.ClientSession, file: Path, digest: str) -> Json:
    endpoint = _endpoint(file)
    with file.open("rb") as content:
        form = aiohttp.FormData({"purpose": "batch"}, quote_fields=False)
        form.add_field("file", content, filename="".join(filter(str.isprintable, file.name)))
        uploaded = await _ask(http, "POST", "files", data=form)
    fields = {"input_file_id": uploaded["id"], "endpoint": endpoint, "completion_window": "24h"}
    return await _ask(http, "POST", "batches", json=fields | {"metadata": {DIGEST: digest}})


def _endpoint(file: Path) -> str:
    """The first request's. The proxy says what is wrong with any line."""
    with file.open("rb") as content:
        entry = next((entry for _, entry in json_lines(content, Limits()) if type(entry) is dict), {})
    if type(url := entry.get("url")) is str:
        return endpoint_of(url)
    return "/v1/messages" if "params" in entry else "/v1/chat/completions"


async def _follow(http: aiohttp.ClientSession, batch: Json) -> Json:
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    pause, reached = FIRST_POLL, time.monotonic()
    with Progress(*columns, console=Console(stderr=True)) as progress:
        bar = progress.add_task("")
        while True:
            counts = batch["request_counts"]
            label = batch["status"].replace("_", " ") + (f", {counts['failed']} failed" if counts["failed"] else "")
            done = counts["completed"] + counts["failed"]
            progress.update(bar, description=label, total=counts["total"] or None, completed=done)
            if batch["status"] in ENDED:
                return batch
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_POLL)
            try:
                batch, reached = await _ask(http, "GET", f"batches/{batch['id']}"), time.monotonic()
            except (aiohttp.ClientError, TimeoutError):
                if time.monotonic() > reached + MAX_OUTAGE:
                    raise


async def _download(http: aiohttp.ClientSession, file_id: str, target: Path) -> None:
    draft = target.with_name(f"{target.name}.part")
    try:
        async with http.get(f"files/{file_id}/content") as response:
            with draft.open("wb") as content:
                async for piece in response.content.iter_chunked(PIECE_BYTES):
                    content.write(piece)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    click.echo(f"Wrote {target}.", err=True)
