"""One timed request to an OpenAI-compatible endpoint."""

import json
import re
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from yarl import URL

from oci_proxy.core.errors import ConfigError
from oci_proxy.core.sse import DataLines
from oci_proxy.settings.addresses import is_loopback

MAX_REPLY_BYTES = 64 * 1024 * 1024


class RequestFailure(Exception):
    """A failed request. `kind` is the name under which the report counts it."""

    def __init__(self, kind: str, message: str, *, retryable: bool = True, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.retryable = retryable
        self.retry_after = retry_after


@dataclass
class ChatReply:
    """A reply, filled in as it arrives so that a failed stream keeps its text. Times are from `perf_counter`."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    pieces: int = 0
    first_piece: float | None = None
    last_piece: float | None = None
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int = 0

    def absorb(self, payload: bytes, now: float) -> None:
        """Takes one event of a stream, or a whole reply."""
        try:
            document = json.loads(payload)
            if document.get("error") or "error" in (document.get("object"), document.get("type")):
                raise RequestFailure("error_frame", _error_message(payload))
            for choice in document.get("choices") or []:
                self._absorb_choice(choice, now)
            if usage := document.get("usage"):
                self.input_tokens = int(usage.get("prompt_tokens") or 0) or None
                self.output_tokens = int(usage.get("completion_tokens") or 0) or None
                self.reasoning_tokens = int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0)
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            excerpt = payload[:200].decode(errors="replace")
            raise RequestFailure("bad_reply", f"Not a chat completion: {excerpt}", retryable=False) from None

    def _absorb_choice(self, choice: dict[str, Any], now: float) -> None:
        message = choice.get("delta") or choice.get("message") or {}
        calls = [call.get("function") or {} for call in message.get("tool_calls") or []]
        text = str(message.get("content") or message.get("refusal") or "")
        text += "".join(f"{call.get('name') or ''}{call.get('arguments') or ''}" for call in calls)
        reasoning = str(message.get("reasoning_content") or message.get("reasoning") or "")
        if text or reasoning:
            self.text.append(text)
            self.reasoning.append(reasoning)
            self.pieces += 1
            self.first_piece, self.last_piece = self.first_piece or now, now
        if choice.get("finish_reason") == "error":
            raise RequestFailure("error_frame", "The reply finished with the reason `error`.")
        if choice.get("finish_reason"):
            self.finish_reason = str(choice["finish_reason"])


def base_url(given: str) -> URL:
    try:
        url = URL(given.strip().strip("\"'"))
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError("The URL must start with http:// or https://, as in http://127.0.0.1:8080/v1.")
    if url.user or url.password:
        raise ConfigError("The URL must not hold a user or a password. Pass the key with --key.")
    return url.with_path(url.path.rstrip("/").removesuffix("/chat/completions"), keep_query=True)


class Endpoint:
    """The server under test, and the HTTP session that calls it."""

    def __init__(self, url: URL, key: str | None, timeout: float, tls: ssl.SSLContext | None = None) -> None:
        self._url = url
        self._key = key
        self._timeout = timeout
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls or True),
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=aiohttp.ClientTimeout(total=timeout, ceil_threshold=float("inf")),
            proxy=_proxy_for(url),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def first_model(self) -> str:
        try:
            body = await self._call("models", None, None)
            return str(json.loads(body)["data"][0]["id"])
        except RequestFailure as failure:
            hints = {
                "http_401": "Check --key.",
                "http_403": "Check --key, or name a model with --model.",
                "http_404": "Give the URL as a client would, with /v1, or name a model with --model.",
                "tls": "For a private certificate authority, pass --ca-file.",
            }
            problem = f"{failure} ({failure.kind}). {hints.get(failure.kind, '')}".strip()
        except (ValueError, LookupError, TypeError):
            problem = "the reply names none. Check the URL, or name a model with --model."
        raise ConfigError(f"Cannot list the models at {self._url.with_query(None) / 'models'}: {problem}")

    async def chat(self, body: bytes, reply: ChatReply) -> None:
        """Raises `RequestFailure` unless the reply is whole: a stream can fail after its HTTP 200."""
        await self._call("chat/completions", body, reply)
        if reply.finish_reason is None:
            raise RequestFailure("unfinished", "The reply ended with no finish reason.")

    async def _call(self, path: str, body: bytes | None, reply: ChatReply | None) -> bytes:
        try:
            return await self._exchange(path, body, reply)
        except RequestFailure as error:
            failure = error
        except TimeoutError:
            failure = RequestFailure("timeout", f"No complete reply in {self._timeout:g} s.")
        except aiohttp.ClientSSLError as error:
            failure = RequestFailure("tls", str(error), retryable=False)
        except aiohttp.ClientConnectorError as error:
            failure = RequestFailure("connection", str(error))
        except aiohttp.ClientResponseError as error:
            failure = RequestFailure("bad_reply", error.message, retryable=False)
        except (aiohttp.ClientError, OSError) as error:
            failure = RequestFailure("disconnected", str(error) or type(error).__name__)
        # Some servers quote the key in their refusal, and reports get shared. Placeholders such as `x` are no secret.
        if self._key and len(self._key) >= 8:
            failure.args = (str(failure).replace(self._key, "[key]"),)
        failure.args = (str(failure)[:500],)
        raise failure

    async def _exchange(self, path: str, body: bytes | None, reply: ChatReply | None) -> bytes:
        url = (self._url / path).with_query(self._url.query)
        async with self._session.request("POST" if body else "GET", url, data=body, allow_redirects=False) as response:
            if reply and response.status == 200 and response.content_type == "text/event-stream":
                await _read_stream(response, reply)
                return b""
            whole = b"".join([piece async for piece in _pieces(response)])
            if response.status != 200:
                raise _refusal(response, whole)
            if reply:
                reply.absorb(whole, time.perf_counter())
            return whole


async def _pieces(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    size = 0
    async for piece in response.content.iter_any():
        size += len(piece)
        if size > MAX_REPLY_BYTES:
            raise RequestFailure("bad_reply", "The reply is larger than 64 MiB.", retryable=False)
        yield piece


async def _read_stream(response: aiohttp.ClientResponse, reply: ChatReply) -> None:
    def absorb(events: list[bytes]) -> None:
        arrived = time.perf_counter()
        for event in events:
            if event.strip() not in (b"", b"[DONE]"):
                reply.absorb(event, arrived)

    lines = DataLines(MAX_REPLY_BYTES)
    async for piece in _pieces(response):
        absorb(lines.feed(piece))
    absorb(lines.end())


def _refusal(response: aiohttp.ClientResponse, body: bytes) -> RequestFailure:
    status, wait = response.status, response.headers.get("Retry-After", "")
    moved = response.headers.get("Location") if 300 <= status < 400 else None
    return RequestFailure(
        f"http_{status}",
        f"Redirected to {moved}" if moved else _error_message(body) or response.reason or "No message",
        retryable=status in (408, 409, 429) or status >= 500,
        retry_after=float(wait) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", wait) else None,
    )


def _error_message(body: bytes) -> str:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        document = json.loads(body)
        error = document.get("error") or document
        return str(error if isinstance(error, str) else error["message"])
    return " ".join(body[:2000].decode(errors="replace").split())


def _proxy_for(url: URL) -> str | None:
    host = url.host or ""
    if is_loopback(host) or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(url.scheme)
