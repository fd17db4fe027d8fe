"""Where a key's requests may go. Routing plans within these rules, and the dispatcher holds every call to them."""

from collections.abc import Collection
from dataclasses import dataclass

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.caller import Caller


@dataclass(frozen=True, slots=True)
class Residency:
    """The stricter of a key's rules and its team's."""

    upstreams: frozenset[str] | None  # None allows all, and an empty set none.
    external_models: bool

    def allows(self, model: ServedModel) -> bool:
        return self._why_not(model, None) is None

    def require(self, model: ServedModel, upstream: str | None = None) -> None:
        """Raises a 403 unless the model may be called on this upstream or, with none given, on one of its own."""
        if problem := self._why_not(model, upstream):
            raise _refusal(problem)

    def narrow(self, upstreams: Collection[str]) -> Collection[str]:
        """Those of a model's upstreams that may be called. As everywhere, none named means all."""
        if self.upstreams is None:
            return upstreams
        if not (allowed := self.upstreams.intersection(upstreams or self.upstreams)):
            raise _refusal("The model is not served on any upstream that this key is pinned to (upstreams).")
        return allowed

    def _why_not(self, model: ServedModel, upstream: str | None) -> str | None:
        if model.is_external and not self.external_models:
            return f"The model '{model.name}' may run outside OCI, which this key does not allow (external_models)."
        if self.upstreams is None:
            return None
        if model.source == "unlisted" and "ocid1." in model.name.lower() and not model.definition.endpoint_id:
            return "An unlisted OCID may be a routing profile, which can leave this key's regions (upstreams)."
        if self.upstreams.isdisjoint([upstream] if upstream else model.upstreams or self.upstreams):
            allowed = ", ".join(sorted(self.upstreams)) or "no upstream"
            return f"This key is pinned to {allowed}, where the model '{model.name}' is not served (upstreams)."
        return None


def _refusal(problem: str) -> ProxyError:
    return ProxyError(403, problem, code="residency_restricted", param="model")


def residency_of(caller: Caller) -> Residency | None:
    """None if there are no rules."""
    upstreams, external_models = None, True
    for holder in (caller.key, caller.team):
        if holder:
            external_models &= holder.external_models
            if holder.upstreams is not None:
                upstreams = frozenset(name for name in holder.upstreams if upstreams is None or name in upstreams)
    return None if upstreams is None and external_models else Residency(upstreams, external_models)
