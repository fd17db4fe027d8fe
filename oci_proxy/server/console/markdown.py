"""Parses a reply's Markdown into a tree of plain data. No HTML is made, here or in the page."""

import asyncio

from aiohttp import web

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.server.body import read_json
from oci_proxy.server.replies import private_response

MAX_CHARACTERS = 100_000
MAX_DEPTH = 40  # Emphasis can nest without end, and JSON writers cannot.


async def markdown(request: web.Request) -> web.Response:
    text = (await read_json(request)).get("text")
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        raise BadRequest(f"'text' must be a string of at most {MAX_CHARACTERS:,} characters.", "text")
    return private_response({"nodes": await asyncio.to_thread(_parse, text)})


def _parse(text: str) -> list[Json]:
    from markdown_it import MarkdownIt

    blocks = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).parse(text)
    open_lists: list[list[Json]] = [[]]
    for token in (token for block in blocks for token in (block.children or [] if block.type == "inline" else [block])):
        if token.nesting < 0:
            open_lists.pop()
            continue
        kind = token.type.removesuffix("_open")
        node: Json = {"type": kind, "text": token.content, "info": token.info, **token.attrs}
        open_lists[-1].append(node)
        if token.nesting > 0:
            node |= {"tag": token.tag, "children": (children := list[Json]())}
            open_lists.append(children if len(open_lists) < MAX_DEPTH else open_lists[-1])
    return open_lists[0]
