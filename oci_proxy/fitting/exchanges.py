"""Repairs the tool calls of a history, so that each has a usable id, an object as its arguments, and one result."""

import hashlib
from collections import Counter, deque
from dataclasses import dataclass, field, replace

import orjson

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Part, ToolCall, Turn
from oci_proxy.fitting.survey import CALL_ID, is_object

NO_RESULT = "(no result was returned)"


def repair_exchanges(turns: list[Turn], id_length: int, adjusted: dict[str, str], *, in_call_order: bool) -> list[Turn]:
    """A history in which each turn's calls are followed at once by their results."""
    repair = _Repair(id_length, adjusted)
    for turn in turns:
        repair.add(turn)
    return repair.finish(in_call_order)


def _as_object(arguments: str) -> str:
    """Vendors parse the arguments of earlier calls, and refuse a request in which any is not an object."""
    if not arguments.strip():
        return "{}"
    try:
        value = jsonio.loads(arguments.encode())
    except orjson.JSONDecodeError:
        return jsonio.dumps({"invalid_json": arguments})
    if type(value) is str and is_object(value):  # The client encoded the arguments twice.
        return value
    if type(value) is dict and (mended := jsonio.as_object(arguments)) is not None:  # It held half an emoji.
        return jsonio.dumps(mended)
    return "{}" if value is None else jsonio.dumps({"invalid_json": arguments})


@dataclass(slots=True)
class _Exchange:
    """An assistant turn that makes calls, and the results that have arrived, by the id that is sent."""

    turn: Turn
    results: dict[str, Turn] = field(default_factory=dict)


class _Repair:
    """Rebuilds a history in one pass. What it makes of a call depends only on the calls before it."""

    def __init__(self, id_length: int, adjusted: dict[str, str]) -> None:
        self._id_length, self._adjusted = id_length, adjusted
        self._entries: list[Turn | _Exchange] = []
        self._sent_ids: set[str] = set()
        self._renames: Counter[str] = Counter()
        # For each of the client's ids, this holds the latest exchange that used it, and its unanswered calls there.
        self._waiting: dict[str | None, tuple[_Exchange, deque[str]]] = {}

    def add(self, turn: Turn) -> None:
        last = self._entries[-1] if self._entries else None
        if turn.role == "tool":
            self._add_result(turn)
        elif turn.role != "assistant":
            self._entries.append(turn)
        elif type(last) is _Exchange and not last.results and last.turn.name == turn.name:
            self._add_parts(last, turn.parts)  # Some clients send one message per call.
        elif turn.calls:
            exchange = _Exchange(Turn("assistant", [], turn.name))
            self._entries.append(exchange)
            self._add_parts(exchange, turn.parts)
        else:
            self._entries.append(turn)

    def finish(self, in_call_order: bool) -> list[Turn]:
        turns = []
        for entry in self._entries:
            if isinstance(entry, Turn):
                turns.append(entry)
                continue
            ids, results = [call.id for call in entry.turn.calls], entry.results
            if in_call_order and list(results) != [call_id for call_id in ids if call_id in results]:
                self._adjusted["messages.tool_results"] = "reordered"
            for call_id in ids:
                if call_id not in results:
                    self._adjusted["messages.missing_results"] = "added"
                    results[call_id] = Turn("tool", [NO_RESULT], call_id=call_id)
            turns += [entry.turn, *(results[call_id] for call_id in (ids if in_call_order else results))]
        return turns

    def _add_parts(self, exchange: _Exchange, parts: list[Part]) -> None:
        for part in parts:
            exchange.turn.parts.append(self._open_call(exchange, part) if type(part) is ToolCall else part)

    def _open_call(self, exchange: _Exchange, call: ToolCall) -> ToolCall:
        sent_id, arguments = self._usable_id(call.id), call.arguments
        if not is_object(arguments):
            self._adjusted["messages.tool_arguments"] = "repaired"
            arguments = _as_object(arguments)
        if call.id not in self._waiting or self._waiting[call.id][0] is not exchange:
            self._waiting[call.id] = (exchange, deque())
        self._waiting[call.id][1].append(sent_id)
        return ToolCall(sent_id, call.name, arguments)

    def _usable_id(self, original: str) -> str:
        sent = original
        while sent in self._sent_ids or len(sent) > self._id_length or not CALL_ID.fullmatch(sent):
            self._adjusted["messages.tool_call_ids"] = "renamed"
            self._renames[original] += 1
            digest = hashlib.sha256(f"{self._renames[original]} {original}".encode()).hexdigest()
            sent = digest[: min(24, self._id_length)]
        self._sent_ids.add(sent)
        return sent

    def _add_result(self, result: Turn) -> None:
        exchange, unanswered = self._waiting.get(result.call_id, (None, None))
        if exchange is None or not unanswered:  # The client cut the call from its history, or answered it twice.
            self._adjusted["messages.stray_results"] = "text"
            self._entries.append(_result_as_text(result))
            return
        if exchange is not self._entries[-1]:
            self._adjusted["messages.tool_results"] = "reordered"
        sent_id = unanswered.popleft()
        exchange.results[sent_id] = Turn("tool", result.parts, call_id=sent_id)


def _result_as_text(result: Turn) -> Turn:
    return Turn("user", [f"[Result of the tool call {result.call_id}]", *result.parts])


def exchanges_as_text(turns: list[Turn], adjusted: dict[str, str]) -> list[Turn]:
    """The history for a model that knows no tools."""

    def told(part: Part) -> Part:
        return f"[Tool call {part.id}: {part.name} {part.arguments}]" if type(part) is ToolCall else part

    written = []
    for turn in turns:
        if turn.role == "tool" or (turn.role == "assistant" and turn.calls):
            adjusted["messages.tool_calls"] = "text"
            turn = _result_as_text(turn) if turn.role == "tool" else replace(turn, parts=list(map(told, turn.parts)))
        written.append(turn)
    return written


def split_into_pairs(turns: list[Turn]) -> list[Turn]:
    """Split the parallel calls of a repaired history into pairs of one call and its result."""
    paired: list[Turn] = []
    later_calls: dict[str | None, Turn] = {}
    for turn in turns:
        if later_calls and turn.call_id in later_calls:
            paired.append(later_calls.pop(turn.call_id))
        elif len(turn.parts) > 1 and len(calls := turn.calls) > 1:
            later_calls = {call.id: Turn("assistant", [call], turn.name) for call in calls[1:]}
            said: list[Part] = [part for part in turn.parts if type(part) is not ToolCall]
            turn = Turn("assistant", [*said, calls[0]], turn.name)
        paired.append(turn)
    return paired
