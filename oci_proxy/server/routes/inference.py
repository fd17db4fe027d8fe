"""The routes that call OCI. Each reads its body and hands it to the gateway."""

from aiohttp import web

from oci_proxy.gateway.operations.decoding import Api, decode
from oci_proxy.gateway.pipeline import serve
from oci_proxy.server.body import read_json
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.paths import with_deployment
from oci_proxy.server.replies import HttpSink
from oci_proxy.server.route import Route


def _route(path: str, api: Api, *, prefixed: bool = True) -> Route:
    async def infer(request: web.Request) -> web.StreamResponse:
        gateway, caller, record = request.app[GATEWAY], request[CALLER], request[RECORD]
        operation = await decode(gateway, caller, api, with_deployment(request, await read_json(request)), record)
        sink = HttpSink(request)
        await serve(gateway, caller, operation, sink, record)
        return sink.response

    return Route("POST", path, infer, api, metered=True, prefixed=prefixed)


ROUTES = (
    _route("/chat/completions", "chat"),
    _route("/completions", "completions"),
    _route("/messages", "messages"),
    _route("/v1/messages", "messages"),  # Anthropic's SDK adds /v1 to its base URL, even to one that already ends so
    _route("/embeddings", "embeddings"),
    _route("/moderations", "moderations"),
    _route("/rerank", "rerank"),
    # Cohere's client adds /v2/rerank to whatever base URL it is given.
    _route("/v2/rerank", "rerank"),
    _route("/v2/rerank", "rerank", prefixed=False),
    _route("/api/v2/rerank", "rerank", prefixed=False),
)
