"""A streamed chat completion like any other, with extra events that tell what went to OCI."""

from aiohttp import web

from oci_proxy.apis.openai import error_body
from oci_proxy.core import sse
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.operations.decoding import decode
from oci_proxy.server.body import read_json
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.replies import HttpSink


async def play(request: web.Request) -> web.StreamResponse:
    gateway, caller, record = request.app[GATEWAY], request[CALLER], request[RECORD]
    body = await read_json(request) | {"stream": True, "stream_options": {"include_usage": True}}
    operation = await decode(gateway, caller, "chat", body, record)
    record.sent = []
    return await _RevealingSink(request).serve(operation)


class _RevealingSink(HttpSink):
    def __init__(self, request: web.Request) -> None:
        super().__init__(request)
        self._record = request[RECORD]
        self._revealed: Json = {}

    async def send(self, events: list[sse.ClientEvent]) -> None:
        await super().send(self._news() + events)

    async def end(self, events: list[sse.ClientEvent]) -> None:
        await super().end(self._news() + events)

    async def refuse(self, error: ProxyError) -> None:
        if self._record.sent:  # a request that OCI refused is the one most worth seeing
            await self.end([sse.event(error_body(error))])
        else:
            await super().refuse(error)

    def _news(self) -> list[sse.ClientEvent]:
        record = self._record
        attempt, sent = record.reported_attempt, list(record.sent or ())
        facts = {
            "upstream": attempt and attempt.upstream,
            "model": attempt and attempt.model,
            "adjusted": dict(record.adjusted),
            "cache": record.cache,
            "sent": sent,
        }
        if facts == self._revealed:
            return []
        self._revealed = facts
        return [sse.event({"oci": facts | {"sent": [payload.decode() for payload in sent]}})]
