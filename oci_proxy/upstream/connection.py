"""urllib3's connections, extended so that the event loop can shut one while a reader thread is blocked on it."""

import asyncio
import http.client
import io
import re
import socket
import struct
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from time import monotonic
from typing import Any, Protocol

from aiohappyeyeballs import start_connection
from multidict import CIMultiDict
from urllib3 import HTTPResponse
from urllib3.connection import HTTPConnection, HTTPSConnection

from oci_proxy.upstream.origins import Origin
from oci_proxy.upstream.sending import unreachable

_HEADER_NAMES = re.compile(r"[!-9;-~]+")  # no space and no colon
_HEADER_LINE = re.compile(r"^([!-9;-~]+):[ \t]*(.*\S|)", re.MULTILINE)
_WITHOUT_BODY = (204, 304)
# Polling a socket hands the GIL around. One so recently used is rarely closed, and then the call is sent again.
_FRESH_SECONDS = 0.1


class Owner(Protocol):
    """The call that a reader thread is serving, as its connection sees it."""

    origin: Origin
    loop: asyncio.AbstractEventLoop
    max_idle: float  # it takes no connection that has been unused for longer
    was_stale: bool
    body: http.client.HTTPResponse  # the reader under urllib3's response

    def on_abort(self, interrupt: Callable[[], object] | None) -> None:
        """Say how to interrupt what the thread does next. If the call is already aborted, that is done at once."""

    def expect_connection(self) -> None: ...

    def expect_bytes(self) -> None: ...

    def flush(self) -> None:
        """Hand what has been read to the event loop."""


# The pool chooses the connection, and passes it nothing of the caller's.
OWNER: ContextVar[Owner] = ContextVar("owner")


class _SocketReader(io.RawIOBase):
    """Flushes before each wait for the socket, so that all the events of one read wake the loop once."""

    def __init__(self, raw: Any) -> None:
        self.has_head = False
        self._raw = raw
        self._owner = OWNER.get()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._owner.flush()
        count: int = self._raw.readinto(buffer)
        if count:
            self._owner.was_stale = False
        elif not self.has_head:  # http.client would take the close for the end of the headers
            raise ConnectionResetError("closed before the end of the headers")
        return count

    def close(self) -> None:
        # The connection goes back to the pool next, where a late abort must not reach it.
        self._owner.on_abort(None)
        self._raw.close()
        super().close()


class _Response(http.client.HTTPResponse):
    """http.client reads headers as an email, a tenth of the bytecode that a small request runs. This splits them."""

    def begin(self: Any) -> None:
        reader = _SocketReader(self.fp.detach())
        self.fp = io.BufferedReader(reader)
        self.status = 0
        while self.status < 200:  # An interim status is followed by another.
            version, self.status, self.reason = self._read_status()
            lines = http.client._read_headers(self.fp)  # type: ignore[attr-defined]  # It bounds their number and size.
        reader.has_head = True
        self.version = 11 if version == "HTTP/1.1" else 10
        self.headers = headers = CIMultiDict(_HEADER_LINE.findall(b"".join(lines).decode("latin-1")))

        self.chunked, self.chunk_left = headers.get("transfer-encoding", "").lower() == "chunked", None
        length = "0" if self.status in _WITHOUT_BODY else headers.get("content-length", "")
        self.length = int(length) if length.isdecimal() and not self.chunked else None
        self.will_close = self._check_close() or (self.length is None and not self.chunked)


class Connection(HTTPConnection):
    """Tells its owner how to interrupt each stage. Sockets have no time-outs: the owner's deadline shuts them."""

    response_class = _Response
    last_used = 0.0
    _head: bytes | None = None  # empty while the headers are awaited, then the headers until they are sent

    @property
    def is_connected(self) -> bool:
        """The pool asks this before it reuses a connection."""
        owner = OWNER.get()
        idle = monotonic() - self.last_used
        owner.was_stale = idle < owner.max_idle and bool(self.sock) and (idle < _FRESH_SECONDS or super().is_connected)
        return owner.was_stale  # until a byte of the reply arrives

    def connect(self) -> None:
        owner = OWNER.get()
        owner.expect_connection()
        self._duplicate: socket.socket | None = None
        try:
            super().connect()
            owner.on_abort(partial(_shut, self.sock))
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            refusal = re.match(r"Tunnel connection failed: (\d+)", str(error))
            raise unreachable(owner.origin, f"the proxy answered {refusal[1]}" if refusal else error) from None
        finally:
            if self._duplicate:
                self._duplicate.close()
        owner.expect_bytes()

    def _new_conn(self) -> socket.socket:
        # urllib3 hides its socket until it has connected. On the loop, the attempt can be cancelled.
        owner = OWNER.get()
        addresses = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        attempt = asyncio.run_coroutine_threadsafe(start_connection(addresses, happy_eyeballs_delay=0.25), owner.loop)
        owner.on_abort(attempt.cancel)
        sock = attempt.result()
        sock.setblocking(True)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._duplicate = sock.dup()  # a TLS handshake takes the descriptor away from `sock`
        owner.on_abort(partial(_shut, self._duplicate))
        return sock

    # The next two go straight to http.client. urllib3's versions repeat its checks and reset the socket's time-out.

    def request(self, method: str, url: str, body: Any = None, headers: Any = None, **_: Any) -> None:
        if self.sock:
            OWNER.get().on_abort(partial(_shut, self.sock))
        else:
            self.connect()
        http.client.HTTPConnection.putrequest(self, method, url, skip_host=True, skip_accept_encoding=True)
        self._output(_header_lines(headers))  # type: ignore[attr-defined]
        self._head = b"" if body else None
        # A server that refuses a request may answer and hang up before it has all been sent.
        with suppress(OSError):
            self.endheaders(body)

    def getresponse(self) -> HTTPResponse:  # type: ignore[override]
        body = OWNER.get().body = http.client.HTTPConnection.getresponse(self)
        # urllib3 reads only a body that it has to decompress, and needs the headers only then.
        headers = dict(body.headers) if "content-encoding" in body.headers else None
        return HTTPResponse(body, headers, body.status, preload_content=False, original_response=body)

    def send(self, data: Any) -> None:
        """The headers wait for the start of the body, which saves a system call and a TLS record."""
        head, self._head = self._head, None
        if head == b"":
            self._head = data
        else:
            super().send(head + data if head else data)


class TlsConnection(Connection, HTTPSConnection):
    """The same, over TLS and through a proxy's tunnel."""


def _header_lines(headers: Mapping[str, str]) -> bytes:
    """One check of the whole, since `putheader` takes two regular expressions and two calls for each line."""
    lines = list(map(": ".join, headers.items()))
    if not "".join(lines).isprintable() or not _HEADER_NAMES.fullmatch("".join(headers)):
        raise ValueError("A header holds a character that it may not.")
    return "\r\n".join(lines).encode("latin-1")


def _shut(sock: socket.socket) -> None:
    with suppress(OSError):
        # With no linger, closing sends a reset. A peer that is blocked on a full buffer would miss an orderly close.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        # A TLS socket's own `shutdown` drops state that the reader thread is using.
        socket.socket.shutdown(sock, socket.SHUT_RDWR)
