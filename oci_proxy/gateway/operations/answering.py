"""Gets a conversation answered: fits it to a model, fails over, and passes the events on as they come."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core import estimate
from oci_proxy.core.billing import Charge
from oci_proxy.core.conversation import Conversation, Json
from oci_proxy.core.errors import ProxyError, UpstreamError, reply_too_large
from oci_proxy.core.events import Event, Finish, Usage
from oci_proxy.core.hosted import CHAT_SEARCH
from oci_proxy.fitting.fit import FittedRequest, choices_per_call, fit
from oci_proxy.fitting.learning import ProfileLearner
from oci_proxy.fitting.prompt_format import apply_prompt_format
from oci_proxy.formats import responses
from oci_proxy.formats.body import BodyDecoder
from oci_proxy.formats.characters import prompt_characters
from oci_proxy.formats.decoder import ReplyDecoder
from oci_proxy.formats.errors import CONTEXT_OVERFLOW
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.fanout import run_all
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations import responses_endpoint
from oci_proxy.gateway.operations.reply_memory import COUNT_EVERY_BYTES, count_reply
from oci_proxy.gateway.record import Attempt
from oci_proxy.gateway.reply_cache import Emit
from oci_proxy.upstream.failover import Target
from oci_proxy.upstream.transport import Reply

MAX_ADJUSTMENTS = 4


async def answer_all(
    dispatcher: Dispatcher, models: Sequence[ServedModel], conversations: list[Conversation], emit: Emit | None
) -> list[Event]:
    """Emit events as they come and return the last ones; with no `emit`, return them all."""
    record = dispatcher.record
    record.conversations = conversations
    if len(conversations) == 1:
        events = await _Job(dispatcher, models, conversations[0], emit).run()
    else:
        events = await _fan_out(dispatcher, models, conversations, emit)
    record.finish_reasons = [event.reason for event in events if type(event) is Finish]
    return [*events, record.usage or Usage()]


async def _fan_out(
    dispatcher: Dispatcher, models: Sequence[ServedModel], conversations: list[Conversation], emit: Emit | None
) -> list[Event]:
    """Answer several conversations at once, numbering their choices in turn."""

    async def answer(conversation: Conversation, first_choice: int) -> list[Event]:
        def renumbered(events: list[Event]) -> list[Event]:
            for event in events:
                if not isinstance(event, Usage):
                    event.choice += first_choice
            return events

        forward = (lambda events: emit(renumbered(events))) if emit else None
        return renumbered(await _Job(dispatcher, models, conversation, forward).run())

    each = conversations[0].options.get("n", 1)
    tails = await run_all([partial(answer, one, at * each) for at, one in enumerate(conversations)])
    return sorted((event for tail in tails for event in tail), key=lambda event: type(event) is Finish)


def _new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


class _TooManyChoices(Exception):
    """The model cannot give this many choices in one call."""


class _Job:
    """Gets one conversation answered."""

    def __init__(
        self, dispatcher: Dispatcher, models: Sequence[ServedModel], conversation: Conversation, emit: Emit | None
    ) -> None:
        self._dispatcher = dispatcher
        self._record = dispatcher.record
        self._settings = dispatcher.settings
        self._models = models
        self._conversation = conversation
        self._emit = emit
        self._choices: int = conversation.options.get("n", 1)
        self._delivered = False  # once the client has content, nothing is replayed

    async def run(self) -> list[Event]:
        try:
            if any(self._choices > choices_per_call(self._conversation, model.profile) for model in self._models):
                raise _TooManyChoices
            may_hedge = not self._conversation.hosted  # A second call would run each hosted tool again.
            return await self._dispatcher.fail_over(
                self._models,
                self._try_target,
                lambda: self._delivered,
                may_hedge=may_hedge,
                input_tokens=partial(estimate.input_tokens, self._conversation),
            )
        except _TooManyChoices:
            self._record.adjusted["n"] = "emulated"
        singles = [self._single(number) for number in range(self._choices)]
        return await _fan_out(self._dispatcher, self._models, singles, self._emit)

    def _single(self, number: int) -> Conversation:
        options = self._conversation.options | {"n": 1}
        if "seed" in options:
            options["seed"] ^= number  # the same seed would give the same answer n times
        return replace(self._conversation, options=options)

    async def _try_target(self, target: Target[ServedModel], is_retry: bool) -> list[Event]:
        try:
            return await self._adjust_until_accepted(target, is_retry)
        except ProxyError as error:
            if error.code == CONTEXT_OVERFLOW:
                _reword_overflow(error, target.model)
            raise

    async def _adjust_until_accepted(self, target: Target[ServedModel], is_retry: bool) -> list[Event]:
        """If OCI refuses an option, learn from the refusal and send the request again without it."""
        model = target.model
        conversation = apply_prompt_format(self._conversation, model.definition, self._record.adjusted)
        learner = ProfileLearner(model.profile)
        adjustments, schema_bytes = 0, self._settings.limits.schema_bytes
        while True:
            fitted = await offload(
                self._record,
                fit,
                conversation,
                model,
                learner.profile,
                schema_bytes,
                _new_call_id,
                self._dispatcher.schemas,
            )
            if adjustments:
                learner.add_notice(fitted)
            try:
                with self._dispatcher.attempting(target, is_retry=is_retry or adjustments > 0) as attempt:
                    events = await self._attempt(target, attempt, fitted)
            except UpstreamError as error:
                learned = learner.learn(error, fitted)
                if learned and self._choices > learned.max_choices:
                    model.profile = model.profile.model_copy(update={"max_choices": learned.max_choices})
                    if not self._delivered:
                        raise _TooManyChoices from None
                if learned is None or self._delivered or adjustments == MAX_ADJUSTMENTS:
                    raise
                adjustments += 1
            else:
                if adjustments:  # remembered only now that it has proved right
                    model.profile = learner.lasting
                return events

    async def _attempt(self, target: Target[ServedModel], attempt: Attempt, fitted: FittedRequest) -> list[Event]:
        settings = self._settings
        piece_size = settings.stream_chunk_size if self._emit else None
        max_bytes, is_native = settings.limits.reply_bytes, fitted.format is not responses.FORMAT
        if is_native:
            keeps_text = not self._emit or target.model.profile.grounding or _may_search(fitted.conversation)
            decoder: BodyDecoder = ReplyDecoder(
                fitted.format, self._choices, max_bytes, _new_call_id, piece_size, keeps_text
            )
            encode: Callable[..., Json] = fitted.format.encode
        else:
            decoder = responses.ResponsesDecoder(max_bytes, _new_call_id, piece_size)
            encode = partial(responses_endpoint.encode, target.model, fitted.adjusted)
        # Where only the proxy knows the stop sequences, a stream lets it hang up instead of paying for the rest.
        stream = bool(self._emit or (fitted.stops and "stop" not in fitted.conversation.options))
        stream = stream and settings.enable_streaming
        request = await offload(self._record, encode, fitted.conversation, stream=stream)
        characters = await offload(self._record, prompt_characters, request) if self._record.counts_characters else 0
        billed = True  # also if the client leaves, since OCI has begun the work
        try:
            if is_native:
                request = {"servingMode": target.model.serving_mode, "chatRequest": request}
                reply = await self._dispatcher.post(target, attempt, "/actions/chat", request)
            else:
                reply = await responses_endpoint.post(self._dispatcher, target, attempt, request)
            del request  # a stream can last minutes
            try:
                events = await self._read(reply, decoder, attempt, fitted)
                reply.release()
            finally:
                reply.close()
        except UpstreamError as error:
            self._delivered |= responses_endpoint.may_have_acted(fitted.conversation, error)
            billed = self._delivered
            raise
        finally:
            if billed:
                collector = decoder.collector
                charge = Charge(collector.usage or _estimated(fitted.conversation, collector.characters))
                charge.characters = characters and characters + collector.characters
                charge.priority = fitted.conversation.options.get("service_tier") == "priority"
                if isinstance(decoder, responses.ResponsesDecoder):
                    charge.usage.hosted_calls = decoder.hosted_calls
                self._record.add_charge(charge, attempt)
        self._note_delivery(attempt, fitted)
        return events

    async def _read(self, reply: Reply, decoder: BodyDecoder, attempt: Attempt, fitted: FittedRequest) -> list[Event]:
        limits = self._settings.limits
        kept: list[Event] = []
        received = counted = 0
        count_at = COUNT_EVERY_BYTES
        usage_due = None
        cut_short = False
        while not decoder.done:
            data = await reply.read() if usage_due is None else await _read_until(reply, usage_due)
            if not data:
                cut_short = data is None
                break
            events = decoder.feed(data)
            if fitted.filters:
                events = fitted.filter(events)
            if (received := received + len(data)) > count_at:
                count_at = received + COUNT_EVERY_BYTES
                counted = count_reply(self._record, decoder.collector, received, counted, limits, bool(self._emit))
            if self._emit is None:
                kept += events
                if received > limits.reply_bytes:
                    raise reply_too_large(limits.reply_bytes)
            elif events:
                if not self._delivered:
                    self._note_delivery(attempt, fitted)
                await self._emit(events)
            if usage_due is None and (
                decoder.collector.finished or (fitted.stops and len(fitted.stops.matched) == self._choices)
            ):
                usage_due = asyncio.get_running_loop().time() + limits.usage_wait
        return kept + fitted.filter(decoder.end(cut_short=cut_short))

    def _note_delivery(self, attempt: Attempt, fitted: FittedRequest) -> None:
        record = self._record
        self._dispatcher.delivering(attempt)
        self._delivered = True
        record.served_by = attempt
        record.adjusted |= fitted.adjusted
        record.first_token = record.first_token or time.monotonic()


async def _read_until(reply: Reply, deadline: float) -> bytes | None:
    """Read on after a complete answer, for its usage. None when that is not coming."""
    if asyncio.get_running_loop().time() > deadline:
        return None
    try:
        async with asyncio.timeout_at(deadline):
            return await reply.read()
    except (TimeoutError, UpstreamError):
        return None


def _may_search(conversation: Conversation) -> bool:
    return CHAT_SEARCH in conversation.options or bool(conversation.extension)


def _estimated(conversation: Conversation, characters: int) -> Usage:
    output = -(-characters // estimate.CHARACTERS_PER_TOKEN)
    return Usage(estimate.input_tokens(conversation), output, estimated=True)


def _reword_overflow(error: ProxyError, model: ServedModel) -> None:
    """Agents compact their history only on reading these two phrases."""
    stated = re.search(r"maximum (?:context|prompt) length is (\d+)", error.message)
    length = stated[1] if stated else model.profile.context
    limit = f"is {length} tokens" if length else "is exceeded"
    error.message = f"prompt is too long. This model's maximum context length {limit}. OCI said: {error.message}"
    error.param = "messages"
