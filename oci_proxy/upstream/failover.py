"""One request's way through the pool: which upstream and model to try next, and when to give up."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Generic, Protocol, TypeVar

from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.upstream.health import may_be_the_request
from oci_proxy.upstream.pool import Member, Pool

_TRANSIENT = (Fault.THROTTLED, Fault.SERVER, Fault.NETWORK)


class Routable(Protocol):
    """A model, and the upstreams that serve it. None named means all."""

    @property
    def name(self) -> str: ...

    @property
    def upstreams(self) -> Collection[str]: ...


M = TypeVar("M", bound=Routable)


@dataclass(slots=True)
class Target(Generic[M]):
    """A model on one upstream, and how it last failed for this request."""

    model: M
    member: Member
    error: UpstreamError | None = None


class Failover(Generic[M]):
    """Each healthy upstream of each model gets a free try. Ejected ones, then repeats, come out of the budget."""

    def __init__(
        self, pool: Pool, models: Sequence[M], reach: Callable[[M], Collection[str]], conversation: str | None
    ) -> None:
        """`reach` names the upstreams on which this request may call a model, or none for all."""
        self._pool = pool
        self._reach, self._conversation = reach, conversation
        self._models = list(models)
        self._unplanned = deque(models)
        self._planned: deque[Target[M]] = deque()
        self._failed: list[Target[M]] = []
        self._repeats = 0
        pool.earn_retry()

    async def next(self) -> Target[M]:
        """Raises the most useful error when there is nothing left to try."""
        if not self._planned and self._unplanned:
            model = self._unplanned.popleft()
            members = self._pool.order(model.name, self._reach(model), self._conversation)
            self._planned.extend(Target(model, member) for member in members)
        if self._planned:
            return self._planned.popleft()
        if (ejected := self._untried()) and self._pool.spend_retry():
            return ejected
        if repeat := self._repeat():
            target, wait = repeat
            await asyncio.sleep(wait)
            return target
        raise self._most_useful_error()

    def hedge(self, first: Target[M]) -> Target[M] | None:
        """The same model's next upstream, if it can be called at once. Only a probe's hedge is free of the budget."""
        if self._planned and (first.member.health.is_lagging(first.model.name) or self._pool.spend_retry()):
            return self._planned.popleft()
        return None

    def skip(self, model: M) -> None:
        """Give up on a fallback that cannot take this request."""
        self._planned.clear()
        self._models = [other for other in self._models if other is not model]
        self._failed = [target for target in self._failed if target.model is not model]

    def failed(self, target: Target[M], error: UpstreamError) -> None:
        target.error = error
        self._failed = [other for other in self._failed if other is not target] + [target]
        target.member.health.failed(error)
        if not may_be_the_request(error):
            self._blame(target, error)

    def succeeded(self, target: Target[M]) -> None:
        self._pool.succeeded(target.member, target.model.name)
        for other in self._failed:
            proven = other.model is target.model and other.member is not target.member
            if proven and other.error and may_be_the_request(other.error):
                self._blame(other, other.error)
        self._failed = []

    def _blame(self, target: Target[M], error: UpstreamError) -> None:
        self._pool.failed(target.member, target.model.name, target.model.upstreams, error)

    def _untried(self) -> Target[M] | None:
        tried = {(target.model.name, target.member) for target in self._failed}
        left = [
            Target(model, member)
            for model in self._models
            for member in self._pool.serving(self._reach(model))
            if (model.name, member) not in tried
        ]
        return left[int(self._pool.chance() * len(left))] if left else None

    def _repeat(self) -> tuple[Target[M], float] | None:
        retries = self._pool.retries
        retryable = [
            (target, target.error.retry_after or 0)
            for target in self._failed
            if target.error and target.error.fault in _TRANSIENT and target.error.code != "upstream_timeout"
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
        errors = [target.error for target in reversed(self._failed) if target.error]
        error = max(errors, key=lambda error: (error.fault in _TRANSIENT, error.fault is not Fault.MISSING))
        if error.retry_after is not None:
            error.headers["Retry-After"] = str(ceil(error.retry_after))
        return error
