"""Decides whether a request uses the cache."""

from oci_proxy.cache.entries import Entries
from oci_proxy.cache.lookups import HEADER, Lookup, Mode
from oci_proxy.cache.sharing import SharedCalls
from oci_proxy.core.errors import BadRequest
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.residency import residency_of
from oci_proxy.gateway.service import Gateway
from oci_proxy.state.allowance import owned

_MODES: dict[str, Mode] = {"": "auto", "use": "use", "refresh": "refresh"}


class CacheService:
    """One worker's cache."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._entries = Entries(gateway)
        self._calls = SharedCalls()

    def lookup_for(self, caller: Caller, record: RequestRecord) -> Lookup | None:
        """None if the cache is off, or the request bypasses it."""
        if not self._gateway.settings.cache.enabled:
            return None
        wish = caller.headers.get(HEADER, "").strip().lower()
        if wish == "bypass":
            record.cache = record.headers[HEADER] = "bypass"
            return None
        if wish not in _MODES:
            raise BadRequest(f"The header {HEADER} must be 'use', 'refresh' or 'bypass'.", HEADER)
        team = caller.team
        kind, owner = ("team-cache", team.owner) if team and team.share_cache else ("cache", caller.owner)
        rules = residency_of(caller)
        residency = rules and [rules.upstreams is not None and sorted(rules.upstreams), rules.external_models]
        return Lookup(self._entries, self._calls, record, f"{owned(kind, owner)}/", residency, _MODES[wish])
