"""What a worker holds for as long as it runs."""

import asyncio
import time
from collections.abc import Callable

from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.deadlines import Deadlines
from oci_proxy.gateway.in_flight import InFlightLimiter
from oci_proxy.gateway.key_service import KeyService
from oci_proxy.gateway.memory import MemoryBudget
from oci_proxy.gateway.pdfs import PdfReader
from oci_proxy.gateway.quota_sharing import QuotaSharing
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.reply_cache import ReplyCache
from oci_proxy.gateway.snapshot import ConfigSnapshot
from oci_proxy.settings import Settings
from oci_proxy.state import State
from oci_proxy.upstream.pacing.pacer import Pacer

Observer = Callable[[Caller, RequestRecord], None]


class Gateway:
    """The services that requests share: the current config, the state store and the limit on requests in flight."""

    def __init__(self, settings: Settings) -> None:
        self.config = ConfigSnapshot(settings)
        self.settings = self.config.settings
        self.state = State(settings)
        self.keys = KeyService(settings, self.state)
        self.in_flight = InFlightLimiter(settings)
        self.pacer = Pacer(settings)
        self._quota_sharing = QuotaSharing(self.pacer, self.state)
        self.memory = MemoryBudget(settings.limits)
        self.pdfs = PdfReader()
        self.deadlines = Deadlines()
        self.started = time.time()
        self.ready = False
        self.reload_refused = False  # The latest one was, so the config file differs from what is served.
        self.open_requests: set[RequestRecord] = set()
        self.unattended: set[asyncio.Task[None]] = set()  # work that no connection waits for, but a drain does
        self.observers: list[Observer] = []  # each is shown every settled request
        self.cache_for: Callable[[Caller, RequestRecord], ReplyCache | None] = lambda caller, record: None
        self._retiring: dict[ConfigSnapshot, asyncio.Task[None] | None] = {}

    async def start(self) -> None:
        await self.state.start()
        await asyncio.gather(self.keys.start(), self.config.start())
        self.ready = True

    async def aclose(self) -> None:
        self.ready = False
        for work in self.unattended:
            work.cancel()
        await asyncio.gather(*self.unattended, return_exceptions=True)
        await self._quota_sharing.aclose()
        await self.keys.aclose()
        closing = [task or config.aclose() for config, task in self._retiring.items()]
        await asyncio.gather(self.config.aclose(), self.state.aclose(), self.pdfs.aclose(), *closing)
        self.memory.thread.shutdown(wait=False)

    async def reload(self, settings: Settings) -> None:
        """Serve new requests under these settings. Raises ConfigError, changing nothing, if they cannot be used."""
        fresh = ConfigSnapshot(settings)
        for upstream in settings.upstreams:  # so that discovered models do not vanish until they are listed again
            if settings.discovery and upstream in self.settings.upstreams:
                fresh.catalog.inherit(self.config.catalog, upstream.name)
        fresh.pool.inherit_history(self.config.pool)
        await fresh.start()
        old, self.config = self.config, fresh
        self.settings = fresh.settings
        self.keys.reconfigure(settings)
        self.state.reconfigure(settings)
        self.pacer.reconfigure(settings)
        self.memory.limits = settings.limits
        self._retiring[old] = None
        self._retire_if_idle(old)
        self.reload_refused = False
        await self.keys.audit_reload(old.settings, settings)

    def begin(self, record: RequestRecord) -> ConfigSnapshot:
        """The config that a request keeps until `end`, whatever is reloaded meanwhile."""
        self.open_requests.add(record)
        self.config.open_requests += 1
        return self.config

    def end(self, record: RequestRecord, config: ConfigSnapshot) -> None:
        self.open_requests.discard(record)
        config.open_requests -= 1
        self._retire_if_idle(config)

    def _retire_if_idle(self, config: ConfigSnapshot) -> None:
        if config is not self.config and not config.open_requests:
            task = self._retiring[config] = asyncio.create_task(config.aclose())
            task.add_done_callback(lambda _: self._retiring.pop(config))
