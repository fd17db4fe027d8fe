"""Asks OCI's control plane which models an upstream can call."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlencode

import structlog

from oci_proxy.catalog.catalog import Catalog
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import Fault, UpstreamError, bad_reply
from oci_proxy.settings import ModelDefinition
from oci_proxy.settings.models import Kind
from oci_proxy.upstream.client import Upstream
from oci_proxy.upstream.replies import read_whole, require_success
from oci_proxy.upstream.transport import Call

log = structlog.get_logger()

MAX_PAGES = 100
MAX_PAGE_BYTES = 16 * 1024 * 1024
LISTING_TIMEOUT = 60
RETRY_INTERVAL = 60
_KINDS: dict[str, Kind] = {
    "CHAT": "chat",
    "TEXT_EMBEDDINGS": "embedding",
    "TEXT_RERANK": "rerank",
    "TEXT_TO_AUDIO": "speech",
    # Imported models use other names for their capabilities.
    "EMBEDDING": "embedding",
    "RERANK": "rerank",
    "TEXT_TO_TEXT": "chat",
    "IMAGE_TEXT_TO_TEXT": "chat",
    "AUDIO_TEXT_TO_TEXT": "chat",
    "VIDEO_TEXT_TO_TEXT": "chat",
}


@dataclass(frozen=True, slots=True)
class Listing:
    """An upstream's on-demand models, then its dedicated endpoints."""

    models: list[ModelDefinition]
    has_endpoints: bool  # False if listing them was refused


async def refresh(catalog: Catalog, upstream: Upstream, clock: Callable[[], float] = time.time) -> UpstreamError | None:
    """List one upstream into the catalogue. On a failure, which is logged and returned, its last listing stands."""
    try:
        async with asyncio.timeout(LISTING_TIMEOUT):
            await upstream.sign_in()
            if upstream.can_list_models:
                listing = await list_models(upstream, clock())
                catalog.update(upstream.name, listing.models, has_endpoints=listing.has_endpoints)
            else:
                catalog.never_lists(upstream.name)
        return None
    except TimeoutError:
        failure = UpstreamError(504, f"Listing models took more than {LISTING_TIMEOUT} s.", Fault.NETWORK)
    except UpstreamError as error:
        failure = error
    log.warning("discovery_failed", upstream=upstream.name, problem=failure.cause or failure.message)
    return failure


async def refresh_periodically(catalog: Catalog, upstream: Upstream, interval: float, listed: asyncio.Event) -> None:
    while True:
        failure = await refresh(catalog, upstream)
        listed.set()
        if failure is None and catalog.is_fully_listed:
            for problem in catalog.missing_fallbacks():
                log.warning("fallback_missing", problem=problem)
        # A missing policy is not fixed within a minute, so it waits for the full interval.
        transient = failure and failure.fault is not Fault.MISSING
        await asyncio.sleep(min(interval, RETRY_INTERVAL) if transient else interval)


async def list_models(upstream: Upstream, now: float) -> Listing:
    models = await _list(upstream, "/models")
    endpoints = await _list_if_allowed(upstream, "/endpoints")
    imported = await _list_if_allowed(upstream, "/importedModels") if endpoints else []
    if imported is None:
        advice = "allow `inspect generative-ai-imported-model`, or give each imported model its `kind` under `models`"
        log.warning("imported_models_not_listed", upstream=upstream.name, advice=advice)
    try:
        by_id = {item.get("id"): item for item in models + (imported or [])}
        return Listing(_on_demand(models, now) + _dedicated(endpoints or [], by_id), endpoints is not None)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise bad_reply("is not a list of models") from None


def _on_demand(items: list[Json], now: float) -> list[ModelDefinition]:
    # OCI lists a name once per version, and again for a dedicated-only copy whose date may be null or in 1970.
    retired = {(item.get("displayName"), item.get("version")) for item in items if 0 < _retirement(item) <= now}
    found: dict[str, dict[str | None, Json]] = {}
    for item in items:
        name, kind = item.get("displayName"), _kind(item)
        live = _retirement(item) > now and (name, item.get("version")) not in retired
        if name and kind and live and _is_active(item) and item.get("type", "BASE") == "BASE":
            versions, version = found.setdefault(name, {}), item.get("version")
            versions[version] = min(versions.get(version, item), item, key=_retirement)
    # A name answers until its last version retires.
    last = [max(versions.values(), key=_retirement) for versions in found.values()]
    return [
        ModelDefinition(name=item["displayName"], kind=_kind(item), **_dates(item, "timeOnDemandRetired"))
        for item in last
    ]


def _dedicated(endpoints: list[Json], models: dict[str | None, Json]) -> list[ModelDefinition]:
    found = []
    for endpoint in filter(_is_active, endpoints):
        hosted = models.get(endpoint.get("modelId"), {})
        base = models.get(hosted.get("baseModelId") or "", hosted)  # A fine-tuned model follows the rules of its base.
        name = endpoint.get("displayName") or endpoint["id"]
        kind = _kind(hosted) or _kind(base)
        if not kind and any("_TO_" in capability for capability in hosted.get("capabilities") or ()):
            continue  # No route serves a capability such as TEXT_TO_IMAGE.
        dates = _dates(base, "timeDedicatedRetired")
        found.append(
            ModelDefinition(name=name, model_id=base.get("displayName"), endpoint_id=endpoint["id"], kind=kind, **dates)
        )
    return found


def _is_active(item: Json) -> bool:
    return item.get("lifecycleState", "ACTIVE") in ("ACTIVE", "UPDATING")


def _kind(item: Json) -> Kind | None:
    return next((kind for name, kind in _KINDS.items() if name in (item.get("capabilities") or ())), None)


def _dates(item: Json, retirement: str) -> Json:
    return {"deprecated_at": _moment(item.get("timeDeprecated")), "retires_at": _moment(item.get(retirement))}


def _moment(text: str | None) -> datetime | None:
    """OCI writes 1970 for a date that does not apply."""
    moment = datetime.fromisoformat(text) if text else None
    return moment.replace(tzinfo=moment.tzinfo or UTC) if moment and moment.year > 1970 else None


def _retirement(item: Json) -> float:
    if not item.get("timeOnDemandRetired"):
        return float("inf")
    moment = _moment(item["timeOnDemandRetired"])
    return moment.timestamp() if moment else 0


async def _list_if_allowed(upstream: Upstream, path: str) -> list[Json] | None:
    """List a collection, or return None if that is refused: a policy may allow listing models alone."""
    try:
        return await _list(upstream, path)
    except UpstreamError as error:
        if error.fault not in (Fault.REQUEST, Fault.MISSING, Fault.CREDENTIALS):
            raise
        return None


async def _list(upstream: Upstream, path: str) -> list[Json]:
    items: list[Json] = []
    query = {"compartmentId": upstream.compartment_id}
    for _ in range(MAX_PAGES):
        reply = await require_success(await upstream.send(Call("GET", f"{path}?{urlencode(query)}", service="control")))
        items += await read_whole(reply, lambda page: list(page["items"]), MAX_PAGE_BYTES)
        if not (page := reply.headers.get("opc-next-page")):
            return items
        query["page"] = page
    raise bad_reply(f"goes on for more than {MAX_PAGES} pages")
