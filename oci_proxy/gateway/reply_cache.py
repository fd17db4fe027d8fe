"""The seam through which an operation lets a cache stand in for its calls to OCI."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.conversation import Conversation
from oci_proxy.core.events import Event
from oci_proxy.core.tasks import EmbeddingRequest, RerankRequest

Emit = Callable[[list[Event]], Awaitable[None]]
Ranks = list[tuple[int, float]]


class ReplyCache(Protocol):
    """One request's way to the cache. Each method gives what `call` would, and calls it only for what is missing."""

    async def answer(
        self,
        models: list[ServedModel],
        conversations: list[Conversation],
        emit: Emit | None,
        call: Callable[[Emit | None], Awaitable[list[Event]]],
    ) -> list[Event]: ...

    async def rank(
        self, models: list[ServedModel], ranking: RerankRequest, call: Callable[[], Awaitable[Ranks]]
    ) -> Ranks: ...

    async def embed(
        self,
        models: list[ServedModel],
        batch: EmbeddingRequest,
        as_base64: bool,
        call: Callable[[EmbeddingRequest], Awaitable[list[bytes]]],
    ) -> list[bytes]: ...
