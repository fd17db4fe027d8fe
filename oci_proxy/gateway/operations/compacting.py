"""A response that is more than one generation: it compacts its history, is only a warm-up, or runs unattended."""

from dataclasses import dataclass, replace

from oci_proxy.apis.responses.checkpoint import Checkpoint, turn_tokens
from oci_proxy.apis.responses.compaction import CompactingWriter
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core import estimate
from oci_proxy.core.billing import Charge
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Answer, Event, Finish, Usage
from oci_proxy.formats.errors import CONTEXT_OVERFLOW
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations.generation import Generate
from oci_proxy.gateway.operations.summarizing import Summarizer, max_summary_tokens, transcript_of, window_of
from oci_proxy.gateway.relay import Relay

DEFAULT_THRESHOLD = 0.8  # of the window
MAX_KEPT_TOKENS = 20_000


@dataclass
class Respond(Generate):
    """Compacts the history where the request asks for that, before the answer or in its place."""

    writer: CompactingWriter

    def input_tokens(self) -> int:
        return 0 if self.writer.request.is_warm_up else super().input_tokens()

    def worst_case(self, models: list[ServedModel]) -> list[Charge]:
        """A summary reads the history once more, and writes at most one summary's worth for each part."""
        request = self.writer.request
        if request.is_warm_up:
            return [Charge(Usage())]
        answer = [] if request.compaction == "now" else super().worst_case(models)
        tokens, window = self.input_tokens(), window_of(models[0])
        if request.compaction == "now" or (request.compaction and tokens > self._threshold(window)):
            output = max_summary_tokens(window) * (1 + 2 * tokens // window)
            return [*answer, Charge(Usage(tokens, output), (tokens + output) * estimate.CHARACTERS_PER_TOKEN)]
        return answer

    async def perform(self, dispatcher: Dispatcher, models: list[ServedModel], relay: Relay) -> None:
        request, window = self.writer.request, window_of(models[0])
        if request.echo["background"]:  # Its client waits for the first event, which holds the id.
            relay.open_stream(self.writer, self.in_band)
            await relay.send([])
            relay.close()
        if request.is_warm_up:
            return await self._end_unanswered(dispatcher, relay)
        if request.compaction == "now":
            await self._compact(dispatcher, models, relay)
            return await self._end_unanswered(dispatcher, relay)
        if request.compaction is None or not self._can_shrink(window):
            return await super().perform(dispatcher, models, relay)
        threshold = self._threshold(window)
        if request.compaction != "at_threshold" or await offload(dispatcher.record, self.input_tokens) <= threshold:
            try:
                return await super().perform(dispatcher, models, relay)
            except ProxyError as error:
                if error.code != CONTEXT_OVERFLOW or self.writer.choice.blocks:
                    raise
                relay.close()
        await self._compact(dispatcher, models, relay)
        return await super().perform(dispatcher, models, relay)

    def _threshold(self, window: int) -> float:
        return self.writer.request.compact_threshold or DEFAULT_THRESHOLD * window

    def _can_shrink(self, window: int) -> bool:
        """The question that awaits its answer is never summarized away, so there must be more than that."""
        turns = [turn for turn in self.generation.conversations[0].turns if turn.role != "system"]
        return len(turns) > 1 and (turns[-1].role != "user" or turn_tokens(turns[-1]) < window)

    async def _compact(self, dispatcher: Dispatcher, models: list[ServedModel], relay: Relay) -> None:
        request, conversation = self.writer.request, self.generation.conversations[0]
        if self.generation.stream:
            relay.open_stream(self.writer, self.in_band)  # Keep-alives fill the wait for the summary.
        transcript = await offload(dispatcher.record, transcript_of, conversation.turns)
        summary = await Summarizer(dispatcher, models).summarize(transcript)
        relay.close()

        last = next(turn for turn in reversed(conversation.turns) if turn.role != "system")
        window = window_of(models[0])
        kept_tokens = min(MAX_KEPT_TOKENS, window // 8, (request.compact_threshold or window) // 2)
        if last.role == "user" and request.compaction != "now":
            kept_tokens = max(kept_tokens, turn_tokens(last))
        checkpoint = Checkpoint(summary, kept_tokens, last.role == "user" and turn_tokens(last) <= kept_tokens)
        if request.compaction == "on_overflow":
            # This client expects no new kind of output. The item joins its input, where a later turn finds it.
            request.items.append(checkpoint.item(f"cmp_{dispatcher.record.id.removeprefix('req_')}"))
            dispatcher.record.adjusted["truncation"] = "summarized"
        else:
            self.writer.lead_with(checkpoint)
        self.generation.conversations = [replace(conversation, turns=checkpoint.apply(conversation.turns))]

    async def _end_unanswered(self, dispatcher: Dispatcher, relay: Relay) -> None:
        events: list[Event] = [Finish("stop"), dispatcher.record.usage or Usage()]
        if self.generation.stream:
            relay.open_stream(self.writer, self.in_band)
            await relay.send(events)
        else:
            answer = Answer()
            answer.add(events)
            reply = self.writer.whole(answer)
        if self.before_end:
            await self.before_end()
        await (relay.end([]) if self.generation.stream else relay.reply(reply))
