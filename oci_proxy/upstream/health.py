"""The one judge of an upstream's health. Routing, the metrics and the console all read it."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.settings.sections import Retries

log = structlog.get_logger()

DOWN_AFTER = 5  # calls that fail in a row, whichever workers made them
MAX_EJECTION = 8  # times `eject_seconds`
MAX_MODELS = 1024  # Clients can make up names when unlisted models are allowed.
# The other faults concern one model or one request.
_UPSTREAM_FAULTS = (Fault.CREDENTIALS, Fault.NETWORK, Fault.SERVER, Fault.THROTTLED)


@dataclass(slots=True)
class ModelHealth:
    """How a model has failed on an upstream since it last succeeded there."""

    failures: int = 0
    ejections: int = 0
    next_probe: float = 0
    probing: bool = False


@dataclass(slots=True)
class RecentCalls:
    """How an upstream's latest calls ended, for any model. Times are Unix times, so that workers can merge theirs."""

    last_success: float = 0
    failures: deque[tuple[float, str]] = field(default_factory=lambda: deque(maxlen=DOWN_AFTER))


class UpstreamHealth:
    """What one worker has seen of one upstream, and the models for which it is out of rotation."""

    def __init__(
        self, name: str, retries: Retries, clock: Callable[[], float], wall_clock: Callable[[], float] = time.time
    ) -> None:
        self.recent = RecentCalls()
        self._models: dict[str, ModelHealth] = {}  # A healthy model has no entry.
        self._name, self._retries = name, retries
        self._clock, self._wall_clock = clock, wall_clock

    def is_ejected(self, model: str) -> bool:
        return model in self._models and self._models[model].ejections > 0

    def claim_probe(self, model: str) -> bool:
        """Whether this request is the one to try an ejected model again."""
        state, now = self._models[model], self._clock()
        if state.next_probe > now:
            return False
        state.next_probe, state.probing = now + self._retries.eject_seconds, True
        return True

    def succeeded(self, model: str) -> None:
        self.recent.last_success = self._wall_clock()
        if (state := self._models.pop(model, None)) and state.ejections:
            log.info("upstream_restored", upstream=self._name, model=model)

    def failed(self, error: UpstreamError) -> None:
        """Every failed call is shown here. It counts towards an ejection only through `blame`."""
        if error.fault in _UPSTREAM_FAULTS:
            self.recent.failures.append((self._wall_clock(), error.fault.value))

    def blame(self, model: str, error: UpstreamError, *, is_last: bool) -> None:
        """Count a failure that the request did not cause. The last upstream of a model is never ejected."""
        if model not in self._models and len(self._models) >= MAX_MODELS:
            del self._models[next(iter(self._models))]
        state = self._models.setdefault(model, ModelHealth())
        state.failures += 1
        repeated = state.failures >= self._retries.eject_after or error.fault is Fault.DISABLED
        if is_last or not (repeated or error.retry_after):
            return
        if not state.ejections:
            log.warning("upstream_ejected", upstream=self._name, model=model, fault=error.fault.value)
        elif not state.probing:
            return  # This call began before the ejection, so it tells nothing new.
        seconds = self._retries.eject_seconds
        pause = seconds * 2 ** min(state.ejections, MAX_EJECTION) if repeated else 0
        state.next_probe = self._clock() + min(MAX_EJECTION * seconds, max(pause, error.retry_after or 0))
        state.ejections += 1
        state.probing = False

    def report(self, sign_in_problem: str | None) -> Json:
        """This worker's evidence for `verdict`."""
        return {
            "ejected": [model for model, state in self._models.items() if state.ejections],
            "sign_in_problem": sign_in_problem,
            "last_success": self.recent.last_success,
            "failures": list(self.recent.failures),
        }


def verdict(reports: list[Json]) -> Json:
    """One upstream's health, from every worker's report of it."""
    last_success = max(report["last_success"] for report in reports)
    failures = sorted((when, fault) for report in reports for when, fault in report["failures"] if when > last_success)
    ejected = sorted({model for report in reports for model in report["ejected"]})
    # A worker signs in again only when it needs to, so its failure may be stale if another worker has succeeded.
    problem = reports[0]["sign_in_problem"] if all(report["sign_in_problem"] for report in reports) else None
    if problem or len(failures) >= DOWN_AFTER:
        health = "down"
    elif failures or ejected:
        health = "degraded"
    else:
        health = "healthy" if last_success else "idle"
    return {
        "health": health,
        "ejected": ejected,
        "sign_in_problem": problem,
        "last_success": last_success or None,
        "fault": failures[-1][1] if failures else None,
    }


def may_be_the_request(error: UpstreamError) -> bool:
    """Some requests fail like this everywhere. Such a failure is blamed only once another upstream has served it."""
    if error.retry_after:
        return False
    # A gateway answers 502 or 504 when the model behind it fails on a request, or takes too long over it.
    return error.oci_status in (500, 502, 504) or error.code in ("upstream_timeout", "upstream_reply_too_large")
