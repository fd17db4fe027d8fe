"""The paths at which a route answers, and what to tell a client that asks for another."""

from collections.abc import Iterable, Sequence

from aiohttp import web

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.server.route import ADMIN_API, Route

# Azure's clients put the routes that name a model under its deployment, and the others under these.
_AZURE_BASES = ("/openai/v1", "/openai")
_AZURE_DEPLOYMENT = "/openai/deployments/{deployment}"
_DEPLOYED = ("/chat/completions", "/completions", "/embeddings", "/responses", "/audio/", "/images/")
# The APIs of OpenAI and Anthropic, by the start of their paths. A route that exists never gets here.
_APIS = {
    "assistants": "OpenAI's Assistants API",
    "threads": "OpenAI's Assistants API",
    "audio": "OpenAI's Audio API",
    "batches": "OpenAI's Batch API",
    "chat/completions": "OpenAI's stored chat completions",
    "chatkit": "OpenAI's ChatKit API",
    "containers": "OpenAI's Containers API",
    "content_provenance_checks": "OpenAI's content provenance checks",
    "conversations": "OpenAI's Conversations API",
    "decisions": "OpenAI's Decisions API",
    "evals": "OpenAI's Evals API",
    "fine_tuning": "OpenAI's Fine-tuning API",
    "images": "OpenAI's Images API",
    "live": "OpenAI's Live API",
    "organization": "OpenAI's Administration API",
    "projects": "OpenAI's Administration API",
    "realtime": "OpenAI's Realtime API",
    "responses": "OpenAI's Responses API",
    "safety": "OpenAI's Safety API",
    "uploads": "OpenAI's Uploads API",
    "vector_stores": "OpenAI's Vector Stores API",
    "videos": "OpenAI's Videos API",
    **dict.fromkeys(("webhook_endpoints", "webhook_event_types"), "OpenAI's Webhooks API"),
    **dict.fromkeys(("agents", "vaults"), "the Agents API"),
    "files": "the Files API",
    "skills": "the Skills API",
    "complete": "Anthropic's Text Completions API",
    "messages/batches": "Anthropic's Message Batches API",
    "organizations": "Anthropic's Admin API",
    "compliance": "Anthropic's Compliance API",
    "tunnels": "Anthropic's Tunnels API",
    "user_profiles": "Anthropic's User Profiles API",
    **dict.fromkeys(("sessions", "environments"), "Anthropic's Managed Agents API"),
    **dict.fromkeys(("deployments", "deployment_runs", "dreams", "memory_stores"), "Anthropic's Managed Agents API"),
}


def paths_of(route: Route, prefixes: Sequence[str]) -> list[str]:
    if not route.prefixed:
        return [route.path]
    bases = list(prefixes)
    if route.access == "key" and not route.path.startswith(("/v1/", "/v2/")):
        bases += _AZURE_BASES
        if route.path.startswith(_DEPLOYED):
            bases.append(_AZURE_DEPLOYMENT)
    return [base + route.path for base in bases]


def with_deployment(request: web.Request, body: Json) -> Json:
    """On Azure's paths the deployment names the model, whatever the body says."""
    if deployment := request.match_info.get("deployment"):
        body["model"] = deployment
    return body


def missing_route(method: str, path: str, prefixes: Sequence[str], routes: Iterable[Route]) -> ProxyError:
    """The 404 for a path that no route has. It blames the base URL only where that can be the cause."""
    if path.startswith("/openai/deployments/"):
        base = "/".join(path.split("/", 4)[:4])
    else:
        base = max((base for base in (*prefixes, *_AZURE_BASES) if path.startswith(f"{base}/")), key=len, default="")
    rest = f"{path[len(base) :]}/"
    shown = ascii(path[:200])
    for start, api in _APIS.items():
        if rest.startswith((f"/{start}/", f"/v1/{start}/")):
            is_served = any(route.prefixed and f"{route.path}/".startswith(f"/{start}/") for route in routes)
            if is_served and not ((base or "" in prefixes) and rest.startswith(f"/{start}/")):
                break
            extent = "this route of " if is_served and start != "chat/completions" else ""
            problem = f"The proxy does not serve {extent}{api} ({method} {shown})."
            return ProxyError(404, problem, code="unsupported_route")
    hint = f"The API is under {' and '.join(prefix or '/' for prefix in prefixes)}."
    if f"{path}/".startswith("/admin/"):
        hint = f"{ADMIN_API}openapi.json lists the admin API's routes."
    return ProxyError(404, f"There is no route {shown}. {hint}", code="unknown_route")
