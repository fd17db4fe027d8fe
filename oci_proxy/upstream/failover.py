"""One request's way through the pool: which upstream and model to try next, and when to give up."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Generic, Protocol, TypeVar

from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.upstream.health import may_be_the_request
from oci_proxy.upstream.pacing.lane import Lane, Permit
from oci_proxy.upstream.pacing.pacer import QuotaClaim
from oci_proxy.upstream.pool import Member, Pool

_TRANSIENT = (Fault.THROTTLED, Fault.SERVER, Fault.NETWORK)


class Routable(Protocol):
    """A model, and the upstreams that serve it. None named means all."""

    @property
    def name(self) -> str: ...

    @property
    def upstreams(self) -> Collection[str]: ...

    @property
    def quota_name(self) -> str:
        """What OCI counts its calls under."""


M = TypeVar("M", bound=Routable)


@dataclass(slots=True, eq=False)
class Target(Generic[M]):
    """A model on one upstream, and how it last failed for this request."""

    model: M
    member: Member
    error: UpstreamError | None = None
    permit: Permit | None = None  # for the call that is under way


class Failover(Generic[M]):
    """Each healthy upstream of each model gets a free try, at once if it has room and else after a wait.

    Ejected ones, then repeats, come out of the budget. A throttle is no failure of an upstream: the call waits again.
    """

    def __init__(
        self,
        pool: Pool,
        models: Sequence[M],
        reach: Callable[[M], Collection[str]],
        conversation: str | None,
        claim: QuotaClaim,
    ) -> None:
        """`reach` names the upstreams on which this request may call a model, or none for all."""
        self._pool, self._claim = pool, claim
        self._reach, self._conversation = reach, conversation
        self._models = list(models)
        self._unplanned = deque(models)
        self._planned: deque[Target[M]] = deque()
        self._known: list[Target[M]] = []  # all that have ever been planned
        self._failed: list[Target[M]] = []
        self._crowded: list[Target[M]] = []  # those that had no room
        self._no_room: UpstreamError | None = None
        self._repeats = self._throttled_repeats = 0
        pool.earn_retry()

    async def next(self) -> Target[M]:
        """Raises the most useful error when there is nothing left to try."""
        while True:
            if target := self._next_with_room() or await self._wait_for_room():
                return target
            if not self._no_room and (ejected := self._untried()) and self._pool.spend_retry():
                self._plan([ejected])
            elif repeat := self._repeat():
                target, wait = repeat
                await asyncio.sleep(wait)
                self._planned.append(target)
            else:
                raise self._most_useful_error()

    def _next_with_room(self) -> Target[M] | None:
        """The best target that has not been tried and can be called at once."""
        while self._planned or self._unplanned or self._plan(self._restored()[:1]):
            if not self._planned:
                model = self._unplanned.popleft()
                members = self._pool.order(model.name, self._reach(model), self._conversation)
                self._plan([Target(model, member) for member in members])
                continue
            target = self._planned.popleft()
            target.permit = self._claim.take(self._lane(target))
            if target.permit:
                return target
            self._crowded.append(target)
        return None

    def _plan(self, targets: list[Target[M]]) -> bool:
        self._planned += targets
        self._known += targets
        return bool(targets)

    def unused(self, target: Target[M]) -> None:
        """The call took none of OCI's quota, since it was refused or never sent."""
        permit, target.permit = target.permit, None
        if permit:
            permit.lane.refused(permit)

    def hedge(self, first: Target[M]) -> Target[M] | None:
        """The same model's next upstream, if it can be called at once. Only a probe's hedge is free of the budget."""
        spare = next((target for target in self._planned if self._claim.has_room(self._lane(target))), None)
        if spare and (first.member.health.is_lagging(first.model.name) or self._pool.spend_retry()):
            self._planned.remove(spare)
            spare.permit = self._claim.take(self._lane(spare))
            return spare
        return None

    def skip(self, model: M) -> None:
        """Give up on a fallback that cannot take this request."""
        self._planned.clear()
        self._crowded = [target for target in self._crowded if target.model is not model]
        self._models = [other for other in self._models if other is not model]
        self._failed = [target for target in self._failed if target.model is not model]

    def failed(self, target: Target[M], error: UpstreamError) -> None:
        target.error = error
        self._failed = [other for other in self._failed if other is not target] + [target]
        target.member.health.failed(error)
        if self._is_paced(error) and target.permit:
            self._claim.throttled(target.permit, error.retry_after)
            self._crowded.append(target)
            return
        self.unused(target)
        if not may_be_the_request(error):
            self._blame(target, error)

    def succeeded(self, target: Target[M], tokens: int = 0) -> None:
        if target.permit:
            target.permit.lane.answered(target.permit, tokens)
        self._pool.succeeded(target.member, target.model.name)
        for other in self._failed:
            proven = other.model is target.model and other.member is not target.member
            if proven and other.error and may_be_the_request(other.error):
                self._blame(other, other.error)
        self._failed = []

    def _lane(self, target: Target[M]) -> Lane:
        return self._claim.pacer.lane(target.member.name, target.model.quota_name)

    def _is_paced(self, error: UpstreamError | None) -> bool:
        return error is not None and error.fault is Fault.THROTTLED and self._claim.learns

    async def _wait_for_room(self) -> Target[M] | None:
        crowded, self._crowded = self._crowded, []
        if (most := self._claim.max_throttles) is not None and self._throttled_repeats >= most:
            crowded = [target for target in crowded if not self._is_paced(target.error)]
        if not crowded:
            return None
        lanes = [self._lane(target) for target in crowded]
        permit = await self._claim.wait(lanes, is_retry=any(target.error for target in crowded))
        if not permit:
            self._no_room = self._claim.refusal(lanes, crowded[0].model.name, self._last_throttle())
            self._failed = [target for target in self._failed if target not in crowded]
            return None
        target = crowded.pop(lanes.index(permit.lane))
        target.permit, self._crowded = permit, crowded
        self._throttled_repeats += self._is_paced(target.error)
        return target

    def _last_throttle(self) -> UpstreamError | None:
        return next((target.error for target in reversed(self._failed) if self._is_paced(target.error)), None)

    def _blame(self, target: Target[M], error: UpstreamError) -> None:
        self._pool.failed(target.member, target.model.name, target.model.upstreams, error)

    def _left_out(self) -> list[Target[M]]:
        """Those that were ejected when the request began, and that it has not tried."""
        known = {(target.model.name, target.member) for target in self._known}
        return [
            Target(model, member)
            for model in self._models
            for member in self._pool.serving(self._reach(model))
            if (model.name, member) not in known
        ]

    def _restored(self) -> list[Target[M]]:
        return [target for target in self._left_out() if not target.member.health.is_ejected(target.model.name)]

    def _untried(self) -> Target[M] | None:
        left = self._left_out()
        return left[int(self._pool.chance() * len(left))] if left else None

    def _repeat(self) -> tuple[Target[M], float] | None:
        retries = self._pool.retries
        retryable = [
            (target, target.error.retry_after or 0)
            for target in self._failed
            if target.error and target.error.fault in _TRANSIENT and target.error.code != "upstream_timeout"
            if not self._is_paced(target.error)
        ]
        if not retryable or self._repeats >= retries.attempts:
            return None
        target, asked_wait = min(retryable, key=lambda pair: pair[1])
        if asked_wait > retries.max_wait or not self._pool.spend_retry():
            return None
        backoff = retries.backoff * 2 ** min(self._repeats, 20) * (0.5 + self._pool.chance())
        self._repeats += 1
        return target, max(asked_wait, min(backoff, retries.max_wait))

    def _most_useful_error(self) -> UpstreamError:
        """A transient failure says more than a model missing in one region."""
        if self._no_room:
            return self._no_room
        errors = [target.error for target in reversed(self._failed) if target.error]
        error = max(errors, key=lambda error: (error.fault in _TRANSIENT, error.fault is not Fault.MISSING))
        if error.retry_after is not None:
            error.headers["Retry-After"] = str(ceil(error.retry_after))
        elif self._is_paced(error):
            lanes = [self._lane(target) for target in self._failed if self._is_paced(target.error)]
            error.headers["Retry-After"] = self._claim.retry_after(lanes)
        return error
