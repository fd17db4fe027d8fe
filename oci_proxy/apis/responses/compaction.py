"""The ways in which a request asks for compaction, and the replies that carry its item."""

from dataclasses import replace

from oci_proxy.apis.responses.checkpoint import Checkpoint
from oci_proxy.apis.responses.items import TOOL_LISTS, input_items, read_turns
from oci_proxy.apis.responses.listing import full_form, with_ids
from oci_proxy.apis.responses.reply import ResponsesWriter
from oci_proxy.core.conversation import Json
from oci_proxy.core.events import Answer, Block, Event
from oci_proxy.core.sse import ClientEvent

_NOT_FOR_COMPACT = ("stream", "background", "generate", "context_management", "truncation")


def as_trigger(body: Json) -> Json:
    """A request to `/responses/compact`, as the request to `/responses` that does the same."""
    items = [*input_items(body), {"type": "compaction_trigger"}]
    return body | dict.fromkeys(_NOT_FOR_COMPACT) | {"input": items, "store": False}


class CompactingWriter(ResponsesWriter):
    """Writes a response whose output may begin with a `compaction` item."""

    _compaction: Json | None = None

    def lead_with(self, checkpoint: Checkpoint) -> None:
        """Call it before any of the answer is written."""
        self._compaction = checkpoint.item(f"cmp_{self._unique}")

    def whole(self, answer: Answer) -> Json:
        if self._compaction:
            choice = answer.choices[0]
            answer = replace(answer, choices=[replace(choice, blocks=[Block("call"), *choice.blocks])])
        return super().whole(answer)

    def write(self, events: list[Event]) -> list[ClientEvent]:
        if not self._compaction or self.position:
            return super().write(events)
        # A closed block stands in for the item, so that the answer's items are numbered after it.
        self.choice.blocks.append(Block("call"))
        self.position = 1
        steps = ("response.output_item.added", "response.output_item.done")
        return [self._event(step, output_index=0, item=self._compaction) for step in steps] + super().write(events)

    def _closed_item(self, index: int) -> Json:
        return self._compaction if self._compaction and index == 0 else super()._closed_item(index)


class CompactedHistoryWriter(CompactingWriter):
    """Writes the reply of `/responses/compact`: the items from which the client starts a new chain."""

    def lead_with(self, checkpoint: Checkpoint) -> None:
        super().lead_with(checkpoint)
        self._checkpoint = checkpoint

    def whole(self, answer: Answer) -> Json:
        response = super().whole(answer)
        items = [*self.request.history, *self.request.items]
        messages = [item for item in items if item.get("type") in (None, "message") and item["role"] != "assistant"]
        turns = read_turns([(message, "input") for message in messages], self.request.toolbox, {})
        kept = [
            {"type": "additional_tools", "role": "developer", "tools": item["tools"]}
            for item in items
            if item.get("type") in TOOL_LISTS and item.get("tools")
        ]
        kept += [messages[place] for place in self._checkpoint.kept(turns)]
        output = [*map(full_form, with_ids(kept, response["id"])), *response["output"]]
        shared = {name: response[name] for name in ("id", "created_at", "usage")}
        return shared | {"object": "response.compaction", "output": output}
