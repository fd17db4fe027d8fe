"""Replies as HTTP: JSON bodies, errors, server-sent events, and the headers that describe a request."""

import re
from typing import Any
from urllib.parse import quote

import orjson
from aiohttp import web

from oci_proxy.apis import messages, openai
from oci_proxy.core import sse
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.operations.base import Operation
from oci_proxy.gateway.pipeline import serve
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.server.context import CALLER, GATEWAY, RECORD

MAX_NOTICES = 20
NO_STORE = {"Cache-Control": "no-store"}
_PLAIN_TEXT = re.compile(r"[\w./:-]{0,200}", re.ASCII)  # which a header takes as it is
_STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}


class HttpSink:
    """Takes a reply from the gateway. Afterwards, `response` is what the handler returns."""

    response: web.StreamResponse

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self._is_streaming = False

    @property
    def is_backed_up(self) -> bool:
        transport = self._request.transport
        return not transport or transport.get_write_buffer_size() > 0

    async def serve(self, operation: Operation) -> web.StreamResponse:
        """Runs the operation, and returns its reply."""
        request = self._request
        await serve(request.app[GATEWAY], request[CALLER], operation, self, request[RECORD])
        return self.response

    async def reply(self, body: Json) -> None:
        self.response = json_response(body)

    async def refuse(self, error: ProxyError) -> None:
        self.response = error_response(self._request, error)

    async def send(self, events: list[sse.ClientEvent]) -> None:
        if not self._is_streaming:
            await self._start_stream()
        if events:
            await self.response.write(sse.frames(events))

    async def end(self, events: list[sse.ClientEvent]) -> None:
        if not self._is_streaming:
            await self._start_stream()
        await self.response.write_eof(sse.frames(events))

    async def reply_part(self, data: bytes, *, is_last: bool) -> None:
        if not self._is_streaming:
            await self._start_stream({"Content-Type": "application/json"})
        await (self.response.write_eof(data) if is_last else self.response.write(data))

    async def break_off(self, error: ProxyError) -> None:
        """The JSON stays unclosed and the last chunk is never sent. The error is there for whoever reads the text."""
        await self.response.write(b"\n" + orjson.dumps(openai.error_body(error)))
        if transport := self._request.transport:
            transport.close()

    async def _start_stream(self, headers: dict[str, str] = _STREAM_HEADERS) -> None:
        self._is_streaming = True
        self.response = web.StreamResponse(headers=headers | reply_headers(self._request[RECORD]))
        await self.response.prepare(self._request)


def json_response(body: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


def private_response(body: Json, status: int = 200) -> web.Response:
    """JSON that no cache may keep."""
    response = json_response(body, status)
    response.headers.update(NO_STORE)
    return response


def error_response(request: web.Request, error: ProxyError) -> web.Response:
    """The error in the shape of the API that the client speaks."""
    record = request[RECORD]
    anthropic = record.api == "messages" or (not record.metered and "anthropic-version" in request.headers)
    response = json_response(messages.error_body(error) if anthropic else openai.error_body(error), error.status)
    record.headers |= error.headers
    if error.status in (408, 413):
        response.force_close()
    return response


def reply_headers(record: RequestRecord) -> dict[str, str]:
    headers = {"x-request-id": record.id, **record.headers}
    if attempt := record.reported_attempt:
        headers["x-oci-proxy-upstream"] = _header_text(attempt.upstream)
        headers["x-oci-proxy-model"] = _header_text(attempt.model)
        if attempt.oci_request_id:
            headers["opc-request-id"] = _header_text(attempt.oci_request_id)
    elif record.cached_model:
        headers["x-oci-proxy-model"] = _header_text(record.cached_model)
    if record.adjusted:
        notices = list(record.adjusted.items())[:MAX_NOTICES]
        headers["x-oci-proxy-adjusted"] = ", ".join(f"{_header_text(k)}={_header_text(v)}" for k, v in notices)
    return headers


def _header_text(text: str) -> str:
    return text if _PLAIN_TEXT.fullmatch(text) else quote(text[:200], safe="/:@[]() ").strip()
