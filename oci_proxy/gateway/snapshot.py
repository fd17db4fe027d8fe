"""The part of a worker that a reload replaces."""

import asyncio
from contextlib import suppress

import structlog

from oci_proxy.catalog.catalog import Catalog
from oci_proxy.catalog.discovery import refresh_periodically
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.affinity import distance, split_part
from oci_proxy.core.errors import ProxyError, UpstreamError
from oci_proxy.fitting.tools import SchemaCache
from oci_proxy.formats.errors import scrub
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.residency import residency_of
from oci_proxy.settings import Settings
from oci_proxy.settings.models import Kind
from oci_proxy.upstream.client import Upstream
from oci_proxy.upstream.pool import Pool

log = structlog.get_logger()


class ConfigSnapshot:
    """Models and upstreams under one version of the settings. It lives until its last request ends."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.catalog = Catalog(settings)
        self.pool = Pool(settings)
        self.has_splits = any(model.split for model in settings.models)
        self.keeps_content = bool(settings.log_responses or settings.history.folder or settings.tracing.capture_content)
        self.schemas = SchemaCache()
        self.open_requests = 0
        self._deprecated: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self._prepared = [asyncio.Event() for _ in self.pool.members]

    async def start(self) -> None:
        """Sign in and list models, waiting only so long: a slow or broken upstream must not hold up the others."""
        for member, event in zip(self.pool.members, self._prepared, strict=True):
            self._tasks.append(asyncio.create_task(self._prepare(member.upstream, event)))
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.discovery_wait):
                for event in self._prepared:
                    await event.wait()

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.pool.aclose()

    def models(self, caller: Caller) -> list[ServedModel]:
        """Those that the caller may use."""
        return [model for model in self.catalog.models(caller.allowed_models) if self._allows(caller, model)]

    def find(self, caller: Caller, name: str, kind: Kind | None = None) -> ServedModel:
        """Raises if there is no such model, or the caller may not use it."""
        model = self.catalog.find(name, caller.allowed_models, kind)
        if (residency := residency_of(caller)) and not self._allows(caller, model):
            residency.require(self.catalog.shares(model)[0][0] if model.definition.split else model)
        return model

    def route(
        self, caller: Caller, wanted: str | ServedModel, kind: Kind, conversation: str | None = None
    ) -> list[ServedModel]:
        """The model that serves what the caller asked for, then its fallbacks. `conversation` is a tag."""
        if isinstance(wanted, ServedModel):
            _require_service(caller, wanted)
            return [wanted]
        try:
            model = self.find(caller, wanted, kind)
        except ProxyError as error:
            if error.status != 404 or not self._awaits_first_listing:
                raise
            # Clients do not retry a 404, and the model may well exist.
            problem = "The proxy is still listing OCI's models, and does not know this one yet (discovery_wait)."
            raise ProxyError(503, problem, code="models_not_listed", headers={"Retry-After": "1"}) from None
        if not (model.definition.split or model.definition.fallbacks):
            return [model]
        first = self._choose_share(caller, model, conversation)
        fallbacks = self.catalog.fallbacks(first) + (self.catalog.fallbacks(model) if first is not model else [])
        others = [self._choose_share(caller, one, conversation) for one in fallbacks if self._allows(caller, one)]
        return list({one.name: one for one in (first, *others)}.values())

    def _allows(self, caller: Caller, model: ServedModel) -> bool:
        residency = residency_of(caller)
        if residency and model.definition.split:
            return any(residency.allows(share) for share, _ in self.catalog.shares(model))
        return not residency or residency.allows(model)

    def _choose_share(self, caller: Caller, model: ServedModel, conversation: str | None) -> ServedModel:
        if not model.definition.split:
            return model
        tag = split_part(conversation) if conversation else str(self.pool.chance())
        shares = [(share, weight) for share, weight in self.catalog.shares(model) if self._allows(caller, share)]
        return min(shares, key=lambda pair: distance(tag, pair[0].name, pair[1]))[0]

    def note_deprecation(self, model: str, notice: str) -> None:
        if model not in self._deprecated:
            self._deprecated.add(model)
            log.warning("model_deprecated", model=model, notice=scrub(notice))

    @property
    def _awaits_first_listing(self) -> bool:
        under_way = self.settings.discovery and not all(event.is_set() for event in self._prepared)
        return under_way and not self.catalog.listings

    async def _prepare(self, upstream: Upstream, prepared: asyncio.Event) -> None:
        try:
            await upstream.sign_in()
        except UpstreamError as error:
            log.error("sign_in_failed", upstream=upstream.name, cause=error.cause)
        if self.settings.discovery:
            await refresh_periodically(self.catalog, upstream, self.settings.discovery_interval, prepared)
        prepared.set()


def _require_service(caller: Caller, service: ServedModel) -> None:
    """A service with no models, such as moderation, has a stand-in, to which a key's rules apply as to any model."""
    if not service.visible_to(caller.allowed_models):
        problem = f"This key may not use '{service.name}'. Add that name to its `models`."
        raise ProxyError(403, problem, code="model_not_allowed", param="model")
    if residency := residency_of(caller):
        residency.require(service)
