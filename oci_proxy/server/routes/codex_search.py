"""The route that Codex calls for a web search, under the names of OpenAI's newer models."""

from aiohttp import web

from oci_proxy.apis import codex_search
from oci_proxy.core.conversation import Json
from oci_proxy.gateway.operations.decoding import decode
from oci_proxy.server.body import read_json
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.replies import HttpSink, json_response
from oci_proxy.server.route import Route


class _SearchSink(HttpSink):
    def __init__(self, request: web.Request, asked: Json) -> None:
        super().__init__(request)
        self._asked = asked

    async def reply(self, body: Json) -> None:
        await super().reply(codex_search.reply_body(self._asked, body))


async def _search(request: web.Request) -> web.StreamResponse:
    gateway, caller, record = request.app[GATEWAY], request[CALLER], request[RECORD]
    body = await read_json(request)
    if (search := codex_search.as_response_request(body)) is None:
        return json_response(codex_search.reply_body(body, None))
    return await _SearchSink(request, body).serve(await decode(gateway, caller, "responses", search, record))


ROUTES = (Route("POST", "/alpha/search", _search, "search", metered=True),)
