"""The one judge of an upstream's health. Routing, the metrics and the console all read it."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import UpstreamError
from oci_proxy.settings.sections import Retries
from oci_proxy.upstream.compatible import RESPONSES_UNAVAILABLE
from oci_proxy.upstream.problems import ADVICE, Problem, problem_of

log = structlog.get_logger()

DOWN_AFTER = 5  # calls that fail in a row, whichever workers made them
MAX_EJECTION = 8  # times `eject_seconds`
MAX_MODELS = 1024  # Clients can make up names when unlisted models are allowed.
_OF_ONE_MODEL = (Problem.MISSING, Problem.SLOW)  # These can eject a model, but never mean that the upstream is down.


@dataclass(slots=True)
class ModelHealth:
    """How a model has failed on an upstream since it last succeeded there."""

    problem: Problem
    failures: int = 0
    failed_at: float = 0  # a Unix time
    ejections: int = 0
    next_probe: float = 0
    probing: bool = False
    is_lagging: bool = False  # It was ejected for hanging or for being slow, so only a prompt answer restores it.


@dataclass(slots=True)
class RecentCalls:
    """How an upstream's latest calls ended, for any model. Times are Unix times, so that workers can merge theirs."""

    last_success: float = 0
    last_model: str = ""  # the one that last succeeded
    failures: deque[Json] = field(default_factory=lambda: deque(maxlen=DOWN_AFTER))
    throttles: deque[Json] = field(default_factory=lambda: deque(maxlen=1))  # apart, so that they push no failure out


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

    def is_lagging(self, model: str) -> bool:
        return model in self._models and self._models[model].is_lagging

    def is_only_slow(self, model: str) -> bool:
        return model in self._models and self._models[model].problem is Problem.SLOW

    def claim_probe(self, model: str) -> bool:
        """Whether this request is the one to try an ejected model again."""
        state, now = self._models[model], self._clock()
        if state.next_probe > now:
            return False
        state.next_probe, state.probing = now + self._retries.eject_seconds, True
        return True

    def succeeded(self, model: str) -> None:
        self.recent.last_success, self.recent.last_model = self._wall_clock(), model
        if state := self._models.get(model):
            if state.is_lagging:
                state.problem = Problem.SLOW
            else:
                self.restore(model)

    def restore(self, model: str) -> None:
        state = self._models.pop(model)
        if state.ejections:
            log.info("upstream_restored", upstream=self._name, model=model)
            for other in self._models.values():  # What cured this model has probably cured them too.
                if other.problem is state.problem:
                    other.next_probe = 0

    def failed(self, error: UpstreamError) -> None:
        """Every failed call is shown here. It counts towards an ejection only through `blame`."""
        if (problem := problem_of(error)) and problem not in _OF_ONE_MODEL:
            failure = {"time": self._wall_clock(), "fault": error.fault.value, "problem": problem}
            (self.recent.throttles if problem is Problem.THROTTLED else self.recent.failures).append(failure)

    def blame(self, model: str, error: UpstreamError, *, is_last: bool, is_lagging: bool = False) -> None:
        """Count a failure that the request did not cause. The last upstream of a model is never ejected."""
        if error.code == RESPONSES_UNAVAILABLE:
            return
        if not (problem := problem_of(error)):
            return
        if model not in self._models and len(self._models) >= MAX_MODELS:
            del self._models[next(iter(self._models))]
        state = self._models.setdefault(model, ModelHealth(problem))
        state.failures += 1
        state.problem, state.failed_at = problem, self._wall_clock()
        repeated = state.failures >= self._retries.eject_after or problem is Problem.ZERO_LIMIT or is_lagging
        if is_last or not (repeated or error.retry_after):
            return
        state.is_lagging = is_lagging
        if not state.ejections:
            facts = {"fault": error.fault.value, "problem": problem.value}
            log.warning("upstream_ejected", upstream=self._name, model=model, **facts)
        elif not state.probing:
            return  # This call began before the ejection, so it tells nothing new.
        seconds = self._retries.eject_seconds
        pause = seconds * 2 ** min(state.ejections, MAX_EJECTION) if repeated else 0
        state.next_probe = self._clock() + min(MAX_EJECTION * seconds, max(pause, error.retry_after or 0))
        state.ejections += 1
        state.probing = False

    def report(self, sign_in_problem: str | None) -> Json:
        """This worker's evidence for `verdict`."""
        now = self._clock()
        return {
            "models": [
                {
                    "model": model,
                    "problem": state.problem,
                    "time": state.failed_at,
                    "is_ejected": state.ejections > 0,
                    "is_due": state.next_probe <= now,
                    "is_lasting": state.is_lagging or state.problem in (Problem.DENIED, Problem.ZERO_LIMIT),
                }
                for model, state in self._models.items()
            ],
            "sign_in_problem": sign_in_problem,
            "last_success": self.recent.last_success,
            "last_model": self.recent.last_model,
            "failures": [*self.recent.failures, *self.recent.throttles],
        }


def verdict(reports: list[Json]) -> Json:
    """One upstream's health, with the reason and the fix, from every worker's report of it."""
    last_success, last_model = max((report["last_success"], report["last_model"]) for report in reports)
    failures = [one for one in _in_order(reports, "failures") if one["time"] > last_success]
    outages = [one for one in failures if one["problem"] != Problem.THROTTLED]  # A throttle is an answer.
    models = _in_order(reports, "models")
    # An ejection that has run out waits only for a request, which may never come. A later success outweighs it.
    ejections = [one for one in models if one["is_ejected"] and not (one["is_due"] and one["time"] < last_success)]
    # One such failure is proof enough, unless what last worked there was another model.
    proofs = [
        one
        for one in models
        if one["is_lasting"]
        and one["problem"] not in _OF_ONE_MODEL
        and one["time"] > last_success
        and last_model in ("", one["model"])
    ]
    # A worker signs in again only when it needs to, so its failure may be stale if another worker has succeeded.
    sign_in_problem = reports[0]["sign_in_problem"] if all(report["sign_in_problem"] for report in reports) else None
    if sign_in_problem or proofs or len(outages) >= DOWN_AFTER:
        health = "down"
    elif failures or ejections:
        health = "degraded"
    else:
        health = "healthy" if last_success else "idle"
    evidence = proofs or outages or failures or ejections
    problem = Problem.SIGN_IN if sign_in_problem else Problem(evidence[-1]["problem"]) if evidence else None
    reason, fix = ADVICE[problem] if problem else (None, None)
    return {
        "health": health,
        "problem": problem,
        "reason": reason,
        "fix": fix,
        "ejected": sorted({one["model"] for one in ejections}),
        "sign_in_problem": sign_in_problem,
        "last_success": last_success or None,
        "fault": failures[-1]["fault"] if failures else None,
    }


def _in_order(reports: list[Json], name: str) -> list[Json]:
    return sorted((entry for report in reports for entry in report[name]), key=lambda entry: entry["time"])


def may_be_the_request(error: UpstreamError) -> bool:
    """Some requests fail like this everywhere. Such a failure is blamed only once another upstream has served it."""
    if error.retry_after:
        return False
    # A gateway answers 502 or 504 when the model behind it fails on a request, or takes too long over it.
    return error.oci_status in (500, 502, 504) or error.code in ("upstream_timeout", "upstream_reply_too_large")
