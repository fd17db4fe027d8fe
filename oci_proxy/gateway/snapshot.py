"""The part of a worker that a reload replaces."""

import asyncio
from contextlib import suppress

import structlog

from oci_proxy.catalog.catalog import Catalog, ServedModel
from oci_proxy.catalog.discovery import refresh_periodically
from oci_proxy.core.errors import ProxyError, UpstreamError
from oci_proxy.formats.errors import scrub
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.keys import Keyring
from oci_proxy.settings import Settings
from oci_proxy.settings.models import Kind
from oci_proxy.upstream.client import Upstream
from oci_proxy.upstream.pool import Pool

log = structlog.get_logger()


class ConfigSnapshot:
    """Keys, models and upstreams under one version of the settings. It lives until its last request ends."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.keyring = Keyring(settings.api_keys, settings.teams)
        self.catalog = Catalog(settings)
        self.pool = Pool(settings)
        self.keeps_content = bool(settings.log_responses or settings.history.folder or settings.tracing.capture_content)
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

    def route(self, caller: Caller, wanted: str | ServedModel, kind: Kind) -> list[ServedModel]:
        """The model that the caller asked for, then its fallbacks."""
        if isinstance(wanted, ServedModel):
            return [wanted]
        try:
            model = self.catalog.find(wanted, caller.allowed_models, kind)
        except ProxyError as error:
            if error.status != 404 or not self._awaits_first_listing:
                raise
            # Clients do not retry a 404, and the model may well exist.
            problem = "The proxy is still listing OCI's models, and does not know this one yet (discovery_wait)."
            raise ProxyError(503, problem, code="models_not_listed", headers={"Retry-After": "1"}) from None
        return [model, *self.catalog.fallbacks(model)]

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
