"""Works out which conversation a request belongs to, from the request alone."""

import secrets
from contextlib import suppress
from itertools import islice

from oci_proxy.core.affinity import TAG_LENGTH, split_part, tag_of
from oci_proxy.core.conversation import Conversation, Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.residency import residency_of
from oci_proxy.gateway.snapshot import ConfigSnapshot

# Claude Code's, Codex's in its two spellings, and OpenCode's.
SESSION_HEADERS = ("x-claude-code-session-id", "session-id", "session_id", "x-session-id", "x-session-affinity")
MAX_NAME_LENGTH = 1024  # Only so much of a name, or of an opening message, is hashed.
MAX_OPENING_TURNS = 16
MAX_DRAWS = 256


def identify(config: ConfigSnapshot, caller: Caller, body: Json, record: RequestRecord, *, is_response: bool) -> None:
    """Sets `record.conversation`. Call it before the record's id is used, since a response's id ends in the tag."""
    if not (config.pool.has_affinity or config.has_splits):
        return
    tag = record.conversation = _named(caller, body)
    if not is_response:
        return
    previous = body.get("previous_response_id")
    if not tag and isinstance(previous, str) and previous:
        end = previous[-TAG_LENGTH:]
        tag = end if len(end) == TAG_LENGTH and all(digit in "0123456789abcdef" for digit in end) else tag_of(end)
    if not tag and body.get("store") is not False and config.settings.responses.store:
        tag = _start(config, caller, body, record.id[-TAG_LENGTH:])
    if tag:
        record.conversation, record.id = tag, record.id[:-TAG_LENGTH] + tag


def opening_tag(conversation: Conversation) -> str | None:
    """For a conversation with no name: a tag from its first question and answer, which each later turn repeats."""
    texts: dict[str, str] = {}
    for turn in islice(conversation.turns, MAX_OPENING_TURNS):
        texts.setdefault(turn.role, next((part[:MAX_NAME_LENGTH] for part in turn.parts if isinstance(part, str)), ""))
        if turn.role == "assistant" and "user" in texts:
            return tag_of(texts["user"] + texts["assistant"])
    return None


def _named(caller: Caller, body: Json) -> str | None:
    name = body.get("prompt_cache_key") or body.get("conversation")
    if isinstance(name, dict):
        name = name.get("id")
    if not (name and isinstance(name, str)):
        name = next(filter(None, map(caller.headers.get, SESSION_HEADERS)), None)
    return tag_of(name[:MAX_NAME_LENGTH]) if name else None


def _start(config: ConfigSnapshot, caller: Caller, body: Json, tag: str) -> str:
    """A first turn goes round-robin like any request. It gets a tag that leads its later turns to the same place."""
    if config.pool.has_affinity and isinstance(body.get("model"), str):
        with suppress(ProxyError):  # The pipeline refuses it in its turn.
            model, residency = config.route(caller, body["model"], "chat", tag)[0], residency_of(caller)
            upstreams = residency.narrow(model.upstreams) if residency else model.upstreams
            start = split_part(tag)
            tags = (start + secrets.token_hex((TAG_LENGTH - len(start)) // 2) for _ in range(MAX_DRAWS))
            return config.pool.take_turn(model.name, upstreams, tags) or tag
    return tag
