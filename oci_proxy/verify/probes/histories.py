"""Which orders of turns, ids and names a model takes. A needless repair does no harm, so none is ever removed."""

from dataclasses import replace

from oci_proxy.core.conversation import Turn
from oci_proxy.verify.exchange import Exchange
from oci_proxy.verify.probe import Probe, adding, is_refused, never, removing, setting
from oci_proxy.verify.requests import HELLO, QUESTION, TIDE, calling, chat, has_messages, has_tools, is_generic, result

_ONE, _TWO, _LONG = "call00001", "call00002", "call_".ljust(64, "0")
_SYSTEM, _ANSWER = Turn("system", ["Be brief."]), Turn("assistant", ["OK."])


def _fails(exchange: Exchange) -> bool:
    """Gemini answers some histories with a 500. The session has already tried such a call twice."""
    return exchange.status == 500 or is_refused(exchange)


def _history(name: str, what: str, *turns: Turn, switch: str | None = None, repair: str | None = None) -> Probe:
    uses_tools = any(turn.calls for turn in turns)
    return Probe(
        f"history_{name}",
        f"It refuses {what}.",
        has_tools if uses_tools else has_messages,
        lambda s: chat(s, *turns, tools=[TIDE] if uses_tools else []),
        judge=_fails,
        assumed=(lambda p: repair in p.repairs) if repair else None,
        if_true=adding("repairs", repair) if repair else None,
        switch=switch,
        needs=("answers", "tools", "results") if uses_tools else ("answers",),
    )


def _exchange(name: str, what: str, *turns: Turn, switch: str | None = None, repair: str | None = None) -> Probe:
    return _history(name, what, QUESTION, *turns, switch=switch, repair=repair)


PROBES = (
    replace(
        _exchange("result", "a call and its result", calling(_ONE), result(_ONE)),
        assumed=never,
        gates="results",
    ),
    _exchange("parallel", "two calls in a turn", calling(_ONE, _TWO), result(_ONE), result(_TWO), repair="pair_calls"),
    _exchange(
        "order", "results out of order", calling(_ONE, _TWO), result(_TWO), result(_ONE), switch="results_in_order"
    ),
    _exchange(
        "bare_call",
        "a call with no text",
        calling(_ONE, text=""),
        result(_ONE),
        switch="gemini_needs_text",
        repair="fill_call_text",
    ),
    _exchange(
        "unprompted_call",
        "a call that follows its own message",
        _ANSWER,
        calling(_ONE),
        result(_ONE),
        switch="gemini_call_order",
        repair="prompt_calls",
    ),
    _exchange(
        "arguments",
        "arguments that are not an object",
        calling(_ONE, arguments="[1]"),
        result(_ONE),
        switch="object_arguments",
    ),
    _exchange("same_id", "two calls with one id", *[calling(_ONE), result(_ONE)] * 2, switch="strict_call_ids"),
    replace(
        _exchange("long_id", "a call id of 64 characters", calling(_LONG), result(_LONG), switch="strict_call_ids"),
        assumed=lambda p: p.call_id_length < len(_LONG),
        if_true=setting(call_id_length=len(_ONE)),  # This is the one length that the model was seen to take.
    ),
    Probe(
        "history_calls_without_tools",
        "It takes no tools, and refuses earlier calls too.",
        lambda s: has_messages(s) and not s.profile.tools,
        lambda s: chat(s, QUESTION, calling(_ONE), result(_ONE)),
        switch="calls_need_tool_support",
    ),
    _history("two_users", "two user messages in a row", HELLO, HELLO, repair="alternate_roles"),
    _history("no_user", "a system message alone", _SYSTEM, repair="need_user_turn"),
    replace(
        _history("late_system", "a later system message", _SYSTEM, HELLO, _ANSWER, _SYSTEM, HELLO),
        assumed=lambda p: not p.system_anywhere,
        if_true=setting(system_anywhere=False),
        switch="one_system_message",
    ),
    replace(
        _history("assistant_name", "a name on its own message", HELLO, replace(_ANSWER, name="guide"), HELLO),
        applies=is_generic,
        assumed=lambda p: "assistant" not in p.named_roles,
        if_true=removing("named_roles", "assistant"),
        switch="strict_names",
    ),
    replace(
        _history("spaced_name", "a name with a space", replace(HELLO, name="harbour master"), switch="strict_names"),
        applies=is_generic,
    ),
)
