"""Listing models, and withdrawing one."""

from collections.abc import AsyncIterator

from aiohttp import web

from oci_proxy.apis.agent_models import capabilities, codex_catalogue, plain_aliases
from oci_proxy.apis.pages import list_body
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.conversation import Json
from oci_proxy.server.context import CALLER, GATEWAY, PEERS, RECORD
from oci_proxy.server.replies import json_response
from oci_proxy.server.route import Route


async def list_models(request: web.Request) -> web.Response:
    models = request.app[GATEWAY].config.models(request[CALLER])
    listed = [_describe(request, model) for model in models]
    if "anthropic-version" in request.headers:  # Claude Code offers only the names that hold one of these words.
        listed += [
            _describe(request, model) | {"id": alias}
            for model in models
            for alias in plain_aliases(model.definition)
            if "claude" in alias or "anthropic" in alias
        ]
    body = list_body(listed, has_more=False)
    if "client_version" in request.query:  # Only Codex sends this.
        body["models"] = codex_catalogue([(model.definition, model.profile) for model in models])
    return json_response(body)


async def retrieve_model(request: web.Request) -> web.Response:
    return json_response(_describe(request, _named(request)))


async def withdraw_model(request: web.Request) -> web.Response:
    """Stop serving a model until the next reload. Nothing in OCI changes."""
    model = _named(request)
    await request.app[PEERS].ask("withdraw", [model.name])
    return json_response({"id": model.name, "object": "model", "deleted": True})


async def sharing_withdrawals(app: web.Application) -> AsyncIterator[None]:
    """A cleanup context in which a model that one worker withdraws is withdrawn by all."""

    def withdraw(names: list[str]) -> list[str]:
        withdrawn = app[GATEWAY].config.catalog.withdrawn
        withdrawn.update(names)
        return list(withdrawn)

    app[PEERS].answers["withdraw"] = withdraw
    for names in await app[PEERS].ask("withdraw", []):  # a replacement worker catches up
        withdraw(names)
    yield


def _named(request: web.Request) -> ServedModel:
    return request.app[GATEWAY].config.find(request[CALLER], request.match_info["id"])


def _describe(request: web.Request, model: ServedModel) -> Json:
    described = model.describe(int(request.app[GATEWAY].started), request[RECORD].created)
    if model.profile.kind == "chat" and "anthropic-version" in request.headers:
        described["capabilities"] = capabilities(model.profile)
    return described


ROUTES = (
    Route("GET", "/models", list_models, "models"),
    Route("GET", "/models/{id:.+}", retrieve_model, "models"),
    Route("DELETE", "/models/{id:.+}", withdraw_model, "models", "admin"),
)
