"""Writes an embedding reply in the order of its inputs, as its batches arrive."""

import asyncio

import orjson

from oci_proxy.apis import embeddings
from oci_proxy.gateway.relay import Relay

WHOLE_REPLY_BYTES = 8 * 1024 * 1024  # Up to this size a reply is sent whole, so that a failure keeps its status.


class EmbeddingReply:
    """Takes each batch's encoded vectors. A batch waits for those before it, so only the calls in flight are held."""

    def __init__(self, relay: Relay, model: str, batches: int) -> None:
        self._relay = relay
        self._model = model
        self._added = [asyncio.Event() for _ in range(batches)]
        self._kept: list[orjson.Fragment] = []
        self._kept_bytes = 0
        self._written = 0

    async def add(self, batch: int, vectors: list[bytes]) -> None:
        if batch:
            await self._added[batch - 1].wait()
        self._kept += map(orjson.Fragment, vectors)
        self._kept_bytes += sum(map(len, vectors))
        if self._kept_bytes > WHOLE_REPLY_BYTES and self._relay.takes_parts:
            part = embeddings.reply_part(self._kept, self._written)
            self._written += len(self._kept)
            self._kept = []
            await self._relay.reply_part(part)
        self._added[batch].set()

    async def end(self, tokens: int) -> None:
        if self._written:
            await self._relay.reply_part(embeddings.reply_end(self._model, tokens), is_last=True)
        else:
            await self._relay.reply(embeddings.reply_body(self._model, self._kept, tokens))
