"""Fits hosted tools to a model. A tool that will not run is removed, and the model is told, so it invents no result."""

import re
from dataclasses import replace
from itertools import takewhile

from oci_proxy.core.conversation import Conversation, Turn
from oci_proxy.core.events import Citation, Event, Finish
from oci_proxy.core.hosted import CHAT_SEARCH, HostedCall
from oci_proxy.formats.responses.steps import source_body
from oci_proxy.settings import Profile

_LACKING = (
    "These tools cannot run in this conversation: {names}. If the request needs one, say that it is unavailable. "
    "Never present your own knowledge as its result."
)


def fit_hosted(conversation: Conversation, profile: Profile, adjusted: dict[str, str]) -> Conversation:
    kinds = profile.hosted_tools if profile.api_format == "responses" else []
    running = tuple(tool for tool in conversation.hosted if tool.is_cleared and tool.kind in kinds)
    lacking = [tool for tool in conversation.hosted if not (tool.is_cleared and tool.kind in kinds)]
    fitted = replace(conversation, hosted=running)
    if profile.api_format == "responses":
        fitted.options = {name: value for name, value in conversation.options.items() if name != CHAT_SEARCH}
    if lacking:
        # The native API has a field for chat's option, so it is still sent, but no model is known to act on it.
        adjusted |= {tool.notice: "unconfirmed" if tool.notice in fitted.options else "skipped" for tool in lacking}
        names = dict.fromkeys(re.sub(r"\W", "_", tool.kind[:64]) for tool in lacking)
        at = len(list(takewhile(lambda turn: turn.role == "system", conversation.turns[:-1])))
        told = Turn("system", [_LACKING.format(names=", ".join(names))])
        fitted.turns = [*conversation.turns[:at], told, *conversation.turns[at:]]
    return fitted


class CitedSources:
    """Lists the pages that the answer cites under a search that OCI reported without its sources.

    The citations come last, so from such a search on, the reply is held until it ends.
    """

    def __init__(self) -> None:
        self._search: HostedCall | None = None
        self._held: list[Event] = []

    def __call__(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if type(event) is HostedCall and not event.failed and event.fields.get("action", {}).get("sources") == []:
                self._search = event
            (self._held if self._search else passed).append(event)
            if self._search and type(event) is Finish:
                titles = {one.url: one.title for one in self._held if type(one) is Citation and one.url}
                self._search.fields["action"]["sources"] = [source_body(*page) for page in titles.items()]
                passed += self._held
                self._search, self._held = None, []
        return passed
