"""Fits a request's tools and output schema to a model. Agents resend theirs on every turn, so rewrites are kept."""

import re
import threading
from collections import OrderedDict
from dataclasses import replace

import orjson

from oci_proxy.core.conversation import Conversation, Json, Tool
from oci_proxy.core.errors import BadRequest
from oci_proxy.fitting.declared_types import DeclaredTypes
from oci_proxy.fitting.schema import SchemaTooLarge
from oci_proxy.fitting.schema_dialects import Dialect, Rewritten, rewrite
from oci_proxy.formats.base import ChatFormat
from oci_proxy.settings import Profile

MAX_TOOLS = 128
SCHEMA_BUDGETS_PER_REQUEST = 4
MAX_CACHED_BYTES = 2 * 2**20
_ENTRY_BYTES = 200  # Each entry counts for this much more than its schemas, so that tiny ones are bounded too.


class SchemaCache:
    """The schemas that were rewritten most recently, under one value of `limits.schema_bytes`."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[Dialect, bool, bytes], Rewritten] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()  # Large requests are fitted off the event loop.

    def rewrite(self, schema: Json, path: str, dialect: Dialect, limit: int, *, is_tool: bool) -> Rewritten:
        encoded = orjson.dumps(schema)
        key = (dialect, is_tool, encoded)
        with self._lock:
            if (known := self._entries.get(key)) is not None:
                self._entries.move_to_end(key)
                return known
        if len(encoded) > limit and not (dialect.plain or dialect.flat):
            raise SchemaTooLarge(path, f"takes more than {limit} bytes (limits.schema_bytes)")
        rewritten = rewrite(schema, path, dialect, limit, is_tool=is_tool)
        rewritten = replace(rewritten, work=rewritten.work or len(encoded))
        # A copy of exactly the right size is kept, because orjson's buffers are much larger than short results.
        key = (dialect, is_tool, bytes(memoryview(encoded)))
        with self._lock:
            if self._entries.setdefault(key, rewritten) is rewritten:
                self._size += max(len(encoded), rewritten.work) + _ENTRY_BYTES
            while self._size > MAX_CACHED_BYTES:
                (_, _, oldest), dropped = self._entries.popitem(last=False)
                self._size -= max(len(oldest), dropped.work) + _ENTRY_BYTES
        return rewritten


def within_tool_limit(conversation: Conversation, adjusted: dict[str, str]) -> Conversation:
    """Leave out deferred tools that are not in use, from a request that has more tools than OCI takes."""
    used = {call.name for turn in conversation.turns for call in turn.calls} | {conversation.tool_choice.name}
    tools = [tool for tool in conversation.tools if not tool.deferred or tool.name in used]
    if conversation.tool_choice.mode == "none":
        tools = []
    elif conversation.tool_choice.name and len(tools) > MAX_TOOLS:
        tools = [tool for tool in tools if tool.name == conversation.tool_choice.name]
    elif not tools:
        tools = conversation.tools  # With every tool deferred, the model would have no way to load one.
    if len(tools) > MAX_TOOLS:
        problem = f"'tools' offers {len(tools)} tools, and OCI takes at most {MAX_TOOLS}."
        raise BadRequest(f"{problem} Turn some off, or mark some with 'defer_loading'.", "tools", "too_many_tools")
    adjusted["tools"] = str(len(tools))
    return replace(conversation, tools=tools)


def fit_schemas(
    conversation: Conversation,
    profile: Profile,
    chat_format: ChatFormat,
    limit: int,
    cache: SchemaCache,
    adjusted: dict[str, str],
) -> DeclaredTypes | None:
    """Replace the conversation's tools and output schema. Returns the filter that the reply needs, if any."""
    spent = 0

    def fit_schema(schema: Json, path: str, dialect: Dialect, *, is_tool: bool) -> Rewritten:
        nonlocal spent
        rewritten = cache.rewrite(schema, path, dialect, limit, is_tool=is_tool)
        spent += rewritten.work
        if spent > SCHEMA_BUDGETS_PER_REQUEST * limit:
            total = f"{SCHEMA_BUDGETS_PER_REQUEST} times {limit} bytes (limits.schema_bytes)"
            raise SchemaTooLarge(path, f"brings the request's schemas to more than {total}")
        if rewritten.weakened:
            adjusted["tools.schema" if is_tool else "response_format.schema"] = "rewritten"
        return rewritten

    dialect = _dialect(profile, flat=chat_format.plain_schemas)
    tools, restorations, of_output = [], {}, None
    for at, tool in enumerate(conversation.tools):
        fitted = fit_schema(tool.parameters, f"tools[{at}]", dialect, is_tool=True)
        description = f"{tool.description}\n\n{fitted.words}".lstrip() if fitted.words else tool.description
        tools.append(Tool(tool.name, description, fitted.schema, tool.strict))
        if fitted.restoration is not None:
            restorations[tool.name] = fitted.restoration
    conversation.tools = tools
    if (output := conversation.output) and output.schema is not None:
        fitted = fit_schema(output.schema, "response_format", _dialect(profile, flat=False), is_tool=False)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", output.name)[:64]
        conversation.output, of_output = replace(output, schema=fitted.schema, name=name), fitted.restoration
    return DeclaredTypes(restorations, of_output) if restorations or of_output else None


def _dialect(profile: Profile, *, flat: bool) -> Dialect:
    if not (profile.simplify_schemas or flat):
        return Dialect(depth=profile.schema_depth)
    keywords = None if profile.schema_keywords is None else tuple(profile.schema_keywords)
    drops, typed = tuple(profile.schema_drops), profile.typed_schemas and not flat
    return Dialect(profile.simplify_schemas, keywords, drops, typed, flat, profile.schema_depth)
