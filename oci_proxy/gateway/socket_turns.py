"""The turns of Responses over a socket, where a response that is not stored can still be continued."""

from collections import OrderedDict
from typing import NamedTuple

import orjson

from oci_proxy.apis.fields import invalid, optional, unsupported
from oci_proxy.apis.responses import ResponsesWriter
from oci_proxy.apis.responses.items import input_items
from oci_proxy.core.conversation import Json, Turn
from oci_proxy.gateway.bodies import parse_body, reservation_of
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations.decoding import decode
from oci_proxy.gateway.operations.generation import Generate
from oci_proxy.gateway.pipeline import serve
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.relay import Sink
from oci_proxy.gateway.service import Gateway

MEMORY_SHARE = 1 / 4  # of `limits.memory_bytes`, for what all of a worker's sockets remember
MAX_LANES = 32


class Chain(NamedTuple):
    """A response that is not stored, with all that led to it."""

    owner: str
    response_id: str
    stored_start: str | None  # the stored response that the items continue from
    items: bytes  # JSON, which takes a fraction of the memory of what it is parsed into


class ChainCache:
    """What a worker's sockets remember. Past its limit the oldest chain goes, and its client sends it again."""

    def __init__(self) -> None:
        self.size = 0
        self._chains: OrderedDict[object, Chain] = OrderedDict()

    def get(self, place: object) -> Chain | None:
        return self._chains.get(place)

    def put(self, place: object, chain: Chain, max_bytes: float) -> None:
        self.forget(place)
        if len(chain.items) <= max_bytes:
            self._chains[place] = chain
            self.size += len(chain.items)
        while self.size > max_bytes:
            self.forget(next(iter(self._chains)))

    def forget(self, place: object) -> None:
        if chain := self._chains.pop(place, None):
            self.size -= len(chain.items)


class SocketTurns:
    """Serves one socket's turns, and remembers the latest response of each of its lanes."""

    def __init__(self, gateway: Gateway, cache: ChainCache) -> None:
        self._gateway = gateway
        self._cache = cache
        self._places: dict[str | None, object] = {}  # Each lane has a place in the cache that no other can name.

    async def serve(self, caller: Caller, body: Json, lane: str | None, sink: Sink, record: RequestRecord) -> None:
        """Raises a ProxyError if the turn is refused before it is served."""
        gateway = self._gateway
        if body.get("background"):
            raise unsupported("background", "a socket's turns run while it is open, so use POST")
        previous = optional(body, "previous_response_id", str)
        place, chain = self._find(caller, previous)
        try:
            body = body | {"stream": True} | (await self._continued(caller, body, chain, record) if chain else {})
            operation = await decode(gateway, caller, "responses", body, record)
            assert isinstance(operation, Generate) and isinstance(operation.writer, ResponsesWriter)
            request = operation.writer.request
            if previous:
                _check_results(request.generation.conversations[0].turns)
            stored_start, request.echo["previous_response_id"] = request.echo["previous_response_id"], previous
        except Exception:
            self._cache.forget(place)
            raise
        await serve(gateway, caller, operation, sink, record)
        if record.error:
            self._cache.forget(place)
        elif request.echo["store"] or "conversation" in request.echo:
            self._cache.forget(self._places.pop(lane, None))
        else:
            response = operation.writer.response
            items = await offload(record, orjson.dumps, [*request.items, *response["output"]])
            self._remember(lane, Chain(caller.owner, response["id"], stored_start, items))

    def close(self) -> None:
        for place in self._places.values():
            self._cache.forget(place)

    def _find(self, caller: Caller, response_id: str | None) -> tuple[object, Chain | None]:
        for place in self._places.values():
            if (chain := self._cache.get(place)) and (chain.owner, chain.response_id) == (caller.owner, response_id):
                return place, chain
        return None, None

    async def _continued(self, caller: Caller, body: Json, chain: Chain, record: RequestRecord) -> Json:
        """The fields that make a continuation a request that stands alone. The chain counts as part of its body."""
        memory = reservation_of(self._gateway, caller, record)
        own_size, is_large = memory.size, memory.is_large
        earlier = await parse_body(self._gateway, caller, record, b'{"input":%b}' % chain.items)
        memory.correct(memory.size + own_size)
        memory.is_large |= is_large
        return {"previous_response_id": chain.stored_start, "input": earlier["input"] + input_items(body)}

    def _remember(self, lane: str | None, chain: Chain) -> None:
        self._cache.forget(self._places.pop(lane, None))
        if len(self._places) >= MAX_LANES:
            self._cache.forget(self._places.pop(next(iter(self._places))))
        limits = self._gateway.settings.limits
        if len(chain.items) <= limits.request_bytes:
            self._places[lane] = object()
            self._cache.put(self._places[lane], chain, MEMORY_SHARE * limits.memory_bytes)


def _check_results(turns: list[Turn]) -> None:
    """A result that answers no call shows that the client's idea of the chain is not the socket's."""
    last_reply = max((place for place, turn in enumerate(turns) if turn.role == "assistant"), default=None)
    if last_reply is None:
        return
    calls = {call.id for turn in turns for call in turn.calls}
    for turn in turns[last_reply:]:
        if turn.role == "tool" and turn.call_id not in calls:
            raise invalid("input", f"holds the output of a call that was not made ({(turn.call_id or '')[:80]!a})")
