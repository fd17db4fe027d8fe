"""Generating text, for chat, completions, Responses and Messages alike."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial

from oci_proxy.apis.base import Generation, Writer
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core import estimate
from oci_proxy.core.billing import Charge
from oci_proxy.core.conversation import Conversation, Json
from oci_proxy.core.events import Answer, Event, Usage
from oci_proxy.fitting.fit import choices_per_call
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.operations.answering import answer_all
from oci_proxy.gateway.operations.attachments import Attachments
from oci_proxy.gateway.operations.base import Operation
from oci_proxy.gateway.operations.guardrails import screen_all
from oci_proxy.gateway.operations.hosting import Hosting
from oci_proxy.gateway.relay import Relay
from oci_proxy.gateway.reply_cache import Emit
from oci_proxy.settings import Settings


@dataclass
class Generate(Operation):
    """Answers one or more conversations, in the shape that `writer` gives."""

    generation: Generation
    writer: Writer
    before_end: Callable[[], Awaitable[None]] | None = None  # runs before the client can see the reply complete
    in_band: Collection[str] = ()  # error codes that a stream reports in an event, even before any content
    attachments: Attachments | None = None
    hosting: Hosting | None = None

    def __post_init__(self) -> None:
        self.model = self.generation.model

    async def prepare(self, models: list[ServedModel], settings: Settings) -> list[ServedModel]:
        if self.hosting:
            models = self.hosting.route(models)
        turns = self.generation.conversations[0].turns  # only plain completions have several, and those are text
        return await self.attachments.prepare(turns, models) if self.attachments else models

    def input_tokens(self) -> int:
        return sum(map(estimate.input_tokens, self.generation.conversations))

    def worst_case(self, models: list[ServedModel]) -> list[Charge]:
        calls = [call for conversation in self.generation.conversations for call in _worst_case(conversation, models)]
        return calls + self.hosting.worst_case() if self.hosting else calls

    async def perform(self, dispatcher: Dispatcher, models: list[ServedModel], relay: Relay) -> None:
        conversations = self.generation.conversations
        if not self.cache:  # With a cache, only a miss is screened.
            conversations = await screen_all(dispatcher, models, conversations)
        if self.generation.stream:
            await self._stream(dispatcher, models, conversations, relay)
            return
        answer = dispatcher.record.answer = Answer()
        answer.add(await self._answer(dispatcher, models, conversations, None))
        reply = self.writer.whole(answer)
        if self.before_end:
            await self.before_end()
        await relay.reply(reply)

    def _answer(
        self, dispatcher: Dispatcher, models: list[ServedModel], conversations: list[Conversation], emit: Emit | None
    ) -> Awaitable[list[Event]]:
        answer = self.hosting.unavailable if self.hosting and self.hosting.is_unavailable else answer_all
        if not self.cache:
            return answer(dispatcher, models, conversations, emit)

        async def screen_and_answer(emit: Emit | None) -> list[Event]:
            return await answer(dispatcher, models, await screen_all(dispatcher, models, conversations), emit)

        return self.cache.answer(models, conversations, emit, screen_and_answer)

    async def _stream(
        self, dispatcher: Dispatcher, models: list[ServedModel], conversations: list[Conversation], relay: Relay
    ) -> None:
        relay.open_stream(self.writer, self.in_band)
        answer = dispatcher.record.answer = Answer() if dispatcher.keeps_content else None
        emit: Emit = partial(_keep_and_send, answer, relay) if answer else relay.send
        last = await self._answer(dispatcher, models, conversations, emit)
        if answer:
            answer.add(last)
        if self.before_end:
            await relay.send(last)
            await self.before_end()
            last = []
        await relay.end(last)


def _worst_case(conversation: Conversation, models: list[ServedModel]) -> list[Charge]:
    """A charge for each choice. Choices that share a call pay for its prompt once."""
    options, prompt = conversation.options, estimate.input_tokens(conversation)
    output = max([_max_output(options, model) for model in models])

    def choice(prompt: int) -> Charge:
        characters = (prompt + output) * estimate.CHARACTERS_PER_TOKEN
        return Charge(Usage(prompt, output), characters, priority=options.get("service_tier") == "priority")

    if (choices := options.get("n", 1)) == 1:
        return [choice(prompt)]
    is_one_call = all(choices <= choices_per_call(conversation, model.profile) for model in models)
    return [choice(prompt), *[choice(0 if is_one_call else prompt)] * (choices - 1)]


def _max_output(options: Json, model: ServedModel) -> int:
    profile = model.profile
    asked: int = options.get("max_tokens") or model.default_options.get("max_tokens") or profile.default_output
    return min(asked, profile.max_output or asked, profile.context or asked)


def _keep_and_send(answer: Answer, relay: Relay, events: list[Event]) -> Awaitable[None]:
    answer.add(events)
    return relay.send(events)
