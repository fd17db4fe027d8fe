"""One request's use of the cache: look it up, else share an identical call, else make the call and keep its result."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Literal

import orjson

from oci_proxy import __version__
from oci_proxy.cache import events as stored_events
from oci_proxy.cache.entries import Entries
from oci_proxy.cache.sharing import Progress, SharedCalls
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Conversation
from oci_proxy.core.events import Event, Finish
from oci_proxy.core.tasks import EmbeddingRequest, RerankRequest
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations.guardrails import GUARDRAILS
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.reply_cache import Emit, Ranks

HEADER = "x-oci-proxy-cache"
Mode = Literal["auto", "use", "refresh"]


@dataclass(slots=True)
class _Answered:
    """A generation's result, with what its reply's headers say."""

    model: str | None
    adjusted: dict[str, str]
    events: list[Event]


@dataclass(slots=True)
class Lookup:
    """The `ReplyCache` of one request."""

    entries: Entries
    calls: SharedCalls
    record: RequestRecord
    prefix: str  # of its owner's rows
    residency: object  # A team's members share only what the same rules allowed.
    mode: Mode
    _outcomes: set[str] = field(default_factory=set)

    async def answer(
        self,
        models: list[ServedModel],
        conversations: list[Conversation],
        emit: Emit | None,
        call: Callable[[Emit | None], Awaitable[list[Event]]],
    ) -> list[Event]:
        record = self.record
        options = models[0].default_options | conversations[0].options
        if conversations[0].hosted or (self.mode != "use" and options.get("temperature") != 0):
            self._note("uncacheable")
            return await call(emit)
        name = await offload(record, self._name, _identity(models), conversations)

        async def call_and_keep(publish: Emit) -> _Answered:
            events: list[Event] = []
            own = dict(record.adjusted)  # These notices are about this request's body, which another's may not share.

            def keep_and_publish(fresh: list[Event]) -> Awaitable[None]:
                events.extend(fresh)
                return publish(fresh)

            last = await call(keep_and_publish if emit else None)
            events += last
            adjusted = {what: how for what, how in record.adjusted.items() if own.get(what) != how}
            is_whole = all(event.reason in ("stop", "tool_calls") for event in events if type(event) is Finish)
            if is_whole and self._was_served_by(models[0]):
                self.entries.put(name, jsonio.compact([adjusted, stored_events.dump(events)]))
            return _Answered(record.model_name, adjusted, events)

        progress = Progress(emit)
        if entry := (await self._find([name])).get(name):
            adjusted, dumped = orjson.loads(entry)
            answered = _Answered(models[0].name, adjusted, stored_events.load(dumped))
        else:
            answered = await self._share(name, call_and_keep, progress)
        record.adjusted |= answered.adjusted
        record.cached_model = answered.model
        record.finish_reasons = [event.reason for event in answered.events if type(event) is Finish]
        return answered.events[progress.emitted :]

    async def rank(
        self, models: list[ServedModel], ranking: RerankRequest, call: Callable[[], Awaitable[Ranks]]
    ) -> Ranks:
        name = await offload(self.record, self._name, _identity(models), ranking)

        async def call_and_keep(_: Emit) -> Ranks:
            ranks = await call()
            if self._was_served_by(models[0]):
                self.entries.put(name, jsonio.compact(ranks))
            return ranks

        entry = (await self._find([name])).get(name)
        ranks: Ranks = orjson.loads(entry) if entry else await self._share(name, call_and_keep, Progress())
        return ranks

    async def embed(
        self,
        models: list[ServedModel],
        batch: EmbeddingRequest,
        as_base64: bool,
        call: Callable[[EmbeddingRequest], Awaitable[list[bytes]]],
    ) -> list[bytes]:
        alike = self._name(_identity(models), as_base64, replace(batch, inputs=[]))
        names = await offload(self.record, lambda: [self._name(alike, item) for item in batch.inputs])
        vectors = await self._find(names)
        missing = {name: item for name, item in zip(names, batch.inputs, strict=True) if name not in vectors}

        async def call_and_keep(_: Emit) -> dict[str, bytes]:
            fresh = dict(zip(missing, await call(replace(batch, inputs=list(missing.values()))), strict=True))
            if self._was_served_by(models[0]):
                for name, vector in fresh.items():
                    self.entries.put(name, vector)
            return fresh

        if missing:
            vectors |= await self._share(self._name(list(missing)), call_and_keep, Progress())
        return [vectors[name] for name in names]

    async def _find(self, names: Sequence[str]) -> dict[str, bytes]:
        found = {} if self.mode == "refresh" else await self.entries.get(set(names))
        if found:
            self._note("hit")
        return found

    async def _share(self, name: str, call: Callable[[Emit], Coroutine[Any, Any, Any]], progress: Progress) -> Any:
        name += self.record.priority  # A request must not wait for the turn of one with a lower priority.
        if self.mode != "refresh" and (running := self.calls.find(name)):
            self._note("shared")
            if (result := await self.calls.follow(running, progress)) is not None:
                return result
            # The failure may have been the other request's own, so this one tries for itself.
            self._outcomes.discard("shared")
        self._note("miss")
        return await self.calls.lead(name, call, progress)

    def _note(self, outcome: str) -> None:
        self._outcomes.add(outcome)
        if len(self._outcomes) > 1:
            outcome = "partial" if "miss" in self._outcomes else "shared"
        self.record.cache = self.record.headers[HEADER] = outcome

    def _was_served_by(self, model: ServedModel) -> bool:
        """Whether no fallback had a part in the reply."""
        answered = {attempt.model for attempt in self.record.attempts if not attempt.error}
        return answered <= {model.name, GUARDRAILS}

    def _name(self, *parts: object) -> str:
        described = orjson.dumps([self.residency, parts], default=repr, option=orjson.OPT_NON_STR_KEYS)
        return self.prefix + sha256(described).hexdigest()


def _identity(models: list[ServedModel]) -> list[str]:
    """A change to a model's definition, or to the proxy, may change the reply."""
    return [__version__, *[model.definition.model_dump_json(exclude_defaults=True) for model in models]]
