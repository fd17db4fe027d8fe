"""A streamed chat completion like any other, with extra frames that tell what went to OCI."""

from aiohttp import web

from oci_proxy.apis import chat
from oci_proxy.core import sse
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Event
from oci_proxy.server.body import read_json
from oci_proxy.server.exchange import EXCHANGE, Exchange
from oci_proxy.server.relay import respond


async def play(request: web.Request) -> web.StreamResponse:
    exchange = request[EXCHANGE]
    exchange.sent = []
    body = await read_json(request) | {"stream": True, "stream_options": {"include_usage": True}}
    try:
        return await respond(request, chat.decode(body), _RevealingWriter(body, exchange))
    except ProxyError:
        if exchange.stream and exchange.sent:  # begin the stream, since a request that OCI refused is the one to see
            await exchange.stream.send([])
        raise


class _RevealingWriter(chat.ChatWriter):
    def __init__(self, body: Json, exchange: Exchange) -> None:
        super().__init__(body, exchange.id, int(exchange.created))
        self._exchange = exchange
        self._revealed: Json = {}

    def write(self, events: list[Event]) -> list[sse.ClientEvent]:
        return self._news() + super().write(events)

    def _news(self) -> list[sse.ClientEvent]:
        exchange = self._exchange
        attempt = exchange.served_by or (exchange.attempts[-1] if exchange.attempts else None)
        facts = {
            "upstream": attempt and attempt.upstream,
            "model": attempt and attempt.model,
            "adjusted": dict(exchange.adjusted),
            "sent": list(exchange.sent or ()),
        }
        if facts == self._revealed:
            return []
        self._revealed = facts
        return [sse.event({"oci": facts | {"sent": [payload.decode() for payload in exchange.sent or ()]}})]
