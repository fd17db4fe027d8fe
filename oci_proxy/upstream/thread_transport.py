"""The `thread` transport: the SDK client's connection pools, read in threads that feed bounded asyncio queues."""

import asyncio
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from http.client import HTTPException, HTTPResponse
from queue import SimpleQueue
from time import monotonic
from typing import Any, cast

from oci.auth.signers import SecurityTokenSigner
from oci.circuit_breaker import NoCircuitBreakerStrategy
from oci.generative_ai_inference import GenerativeAiInferenceClient
from urllib3 import Retry, Timeout
from urllib3.exceptions import DecodeError, HTTPError

from oci_proxy.settings.sections import Limits
from oci_proxy.upstream.connection import OWNER, Connection, TlsConnection
from oci_proxy.upstream.origins import Origin, Origins
from oci_proxy.upstream.sending import (
    BUFFER_BYTES,
    SLICE_BYTES,
    BaseReply,
    Request,
    Sign,
    Timings,
    Transport,
    broken,
    exhausted,
    undecodable,
    unreachable,
)
from oci_proxy.upstream.threads import Readers, Waker

_NO_RETRIES = Retry(False)
_NO_TIMEOUT = Timeout(None, None, None)


class _NoSigner(SecurityTokenSigner):  # type: ignore[misc]
    """Calls are signed before they reach the client. Given this kind of signer, it asks for no config file."""

    def __init__(self) -> None:
        pass


class ThreadTransport(Transport):
    """Sends on the pools of the SDK's session. That skips the session's cookies, hooks, redirects and retries."""

    def __init__(self, origins: Origins, sign: Sign, limits: Limits, timings: Timings, max_connections: int) -> None:
        super().__init__(origins, sign, limits, timings)
        client = GenerativeAiInferenceClient(
            {},
            signer=_NoSigner(),
            service_endpoint=origins["inference"].url,
            circuit_breaker_strategy=NoCircuitBreakerStrategy(),
        )
        session = client.base_client.session
        for adapter in session.adapters.values():
            adapter.init_poolmanager(len(origins), max_connections)
        self.pools = {origin: _pool_for(session, origin) for origin in origins.values()}
        self.readers = Readers(timings.idle, on_retire=self._close_idle_connections)
        self._waker: Waker | None = None  # made on the loop, by the first call
        self._is_closed = False

    async def aclose(self) -> None:
        await super().aclose()
        self._is_closed = True
        self.readers.close()
        if self._waker:
            self._waker.close()
        for pool in self.pools.values():
            pool.close()

    def _new_reply(self, origin: Origin, may_reuse: bool) -> BaseReply:
        if self._is_closed:
            raise broken(origin, "the proxy closed it")
        try:
            self._waker = self._waker or Waker()
        except OSError as error:
            raise unreachable(origin, error) from None
        return _QueuedReply(self, origin, self._waker, self.timings.idle if may_reuse else -math.inf)

    def _close_idle_connections(self) -> None:
        """urllib3 keeps a connection for ever. One that is closed in its pool reconnects when it is next used."""
        for idle in filter(None, [pool.pool for pool in self.pools.values()]):
            with idle.mutex:
                for connection in filter(None, idle.queue):
                    if monotonic() - connection.last_used >= self.timings.idle:
                        connection.close()


def _pool_for(session: Any, origin: Origin) -> Any:
    proxies = {"all": origin.proxy.url} if origin.proxy else None
    pool = session.get_adapter(origin.url).get_connection(origin.url, proxies)
    pool.ConnectionCls = TlsConnection if origin.tls else Connection
    if origin.tls:
        pool.conn_kw["ssl_context"] = origin.tls
    if origin.proxy:
        pool.proxy_headers = origin.proxy.headers
    return pool


class _QueuedReply(BaseReply):
    """A reader thread fills the queue, and waits while BUFFER_BYTES are unread. An empty item only wakes the loop."""

    _transport: ThreadTransport
    body: HTTPResponse

    def __init__(self, transport: ThreadTransport, origin: Origin, waker: Waker, max_idle: float) -> None:
        super().__init__(transport, origin)
        self.max_idle = max_idle
        self._waker = waker
        self._queue: asyncio.Queue[bytes] = asyncio.Queue()
        self._is_complete = False
        self._bytes_taken = 0
        self._room: SimpleQueue[None] = SimpleQueue()  # an item tells the thread to look again
        self._lock = threading.Lock()
        self._interrupt: Callable[[], object] | None = None
        self._batch: list[bytes] = []  # read, but not yet handed to the loop
        self._bytes_read = 0
        self._head_status = 0

    async def _send(self, request: Request) -> None:
        self.expect_bytes()
        try:
            self._transport.readers.run(partial(self._run, [request]))
        except RuntimeError:
            raise exhausted("threads", "Set `transport: asyncio`.") from None
        await self._queue.get()
        if self._error and not self.status:
            raise self._error

    async def read(self) -> bytes:
        queue, content = self._queue, b""
        while True:
            while not queue.empty():
                content += queue.get_nowait()
            if content:
                taken, self._bytes_taken = self._bytes_taken, self._bytes_taken + len(content)
                if self._bytes_read - taken >= BUFFER_BYTES:
                    self._room.put(None)
                return content
            if self._error:
                raise self._error
            if self._is_complete:
                return b""
            self.expect_bytes()
            try:
                content = await queue.get()
            finally:
                self._deadline = math.inf

    def _has_ended(self) -> bool:
        return self._is_complete

    def _discard_rest(self) -> None:
        self._room.put(None)

    def _disconnect(self) -> None:
        with self._lock:
            if self._interrupt:
                self._interrupt()
        self._room.put(None)
        self._queue.put_nowait(b"")

    def _deliver(self, content: bytes, is_last: bool = False, error: Exception | None = None) -> None:
        if self._error:
            return
        if not self.status:  # the first item is for `_send`
            self._queue.put_nowait(b"")
            self.status = self._head_status
        self._queue.put_nowait(content)
        self._is_complete, self._error = is_last and not error, error

    # The rest runs in the reader thread.

    def on_abort(self, interrupt: Callable[[], object] | None) -> None:
        with self._lock:
            self._interrupt = interrupt
            if interrupt and self._error:
                interrupt()

    def flush(self) -> None:
        if self._batch:
            self._waker.call(partial(self._deliver, b"".join(self._batch)))
            self._batch.clear()

    def _run(self, requests: list[Request]) -> None:
        """The request comes in a list, so that its body can be freed while the reply streams."""
        token = OWNER.set(self)
        failure: Exception | None = None
        try:
            with closing(self._open(requests.pop())) as response:
                self._read_body(response)
        except DecodeError:
            failure = undecodable()
        except HTTPError as error:
            failure = broken(self.origin, error.__cause__ or error.__context__ or error)
        except (OSError, HTTPException) as error:
            failure = broken(self.origin, error)
        except Exception as error:
            failure = error.with_traceback(None)  # the traceback would keep the request's body alive
        OWNER.reset(token)
        self._waker.call(partial(self._deliver, b"".join(self._batch), True, failure))

    def _open(self, request: Request) -> Any:
        origin, body = self.origin, request.body
        return self._transport.pools[origin].urlopen(
            request.method,
            request.url if origin.proxy and not origin.tls else request.path_url,
            self._slices(body) if body and len(body) > SLICE_BYTES else body,
            request.headers,
            retries=_NO_RETRIES,
            redirect=False,
            assert_same_host=False,
            timeout=_NO_TIMEOUT,
            preload_content=False,
        )

    def _slices(self, body: bytes) -> Iterator[bytes]:
        for start in range(0, len(body), SLICE_BYTES):
            yield body[start : start + SLICE_BYTES]
            self.expect_bytes()

    def _read_body(self, response: Any) -> None:
        connection = response.connection
        self.headers, self._head_status = cast(Mapping[str, str], self.body.headers), response.status
        self._batch.append(b"")
        # urllib3's layer over http.client is slow for each event, and only a compressed reply needs it.
        read = response.read1 if "content-encoding" in self.headers else self.body.read1
        while not self._error and (content := read(SLICE_BYTES)):
            if self._is_wanted:
                self._batch.append(content)
                self._bytes_read += len(content)
            while self._bytes_read - self._bytes_taken >= BUFFER_BYTES and self._is_wanted and not self._error:
                self.flush()
                self._room.get()
        if self.body.length:
            raise ConnectionResetError("closed in the middle of the reply")
        if not self._error:
            self.body.close()
            connection.last_used = monotonic()
            response.release_conn()
