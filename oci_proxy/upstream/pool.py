"""The upstreams in rotation: which to try first, and the budget for retries."""

import asyncio
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import groupby

from oci_proxy.core.affinity import distance
from oci_proxy.core.errors import UpstreamError
from oci_proxy.settings import Settings
from oci_proxy.upstream.client import Upstream
from oci_proxy.upstream.health import MAX_MODELS, UpstreamHealth
from oci_proxy.upstream.latency import LatencyTracker, Outcome, TimedCall
from oci_proxy.upstream.problems import HUNG, lag

RETRY_RESERVE = 10  # retries that the budget can save up, so that a quiet proxy retries too
HANG_SECONDS = 30  # A call that is given up after this long with no content has failed, whatever its siblings do.


@dataclass(slots=True, eq=False)
class Member:
    """An upstream in the pool, with its health and its number of open calls."""

    upstream: Upstream
    health: UpstreamHealth
    busy: int = 0
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.upstream.name


class Pool:
    """Balances each model's requests over the upstreams that are healthy for it."""

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float] = time.monotonic,
        chance: Callable[[], float] = random.random,
    ) -> None:
        self.members = [
            Member(
                Upstream(upstream, settings.transport, settings.limits, settings.in_flight_limit),
                UpstreamHealth(upstream.name, settings.retries, clock),
            )
            for upstream in settings.upstreams
        ]
        self.latency = LatencyTracker([member.health for member in self.members])
        self.has_affinity = settings.conversation_affinity and len(self.members) > 1
        self.retries = settings.retries
        self.chance = chance
        # A request's time-out also runs before its call begins.
        self._hang_seconds = min(HANG_SECONDS, 0.8 * (settings.limits.request_timeout or math.inf))
        self._has_tiers = len({upstream.priority for upstream in settings.upstreams}) > 1
        self._least_busy = settings.balancing == "least_busy"
        self._retry_budget = float(RETRY_RESERVE)
        self._credits: dict[str, Counter[Member]] = {}  # by model, least recently used first

    async def aclose(self) -> None:
        await asyncio.gather(*(member.upstream.aclose() for member in self.members))

    def inherit_history(self, old: "Pool") -> None:
        """After a reload, an upstream that was down must not pass for idle. Ejections start afresh."""
        history = {member.name: member.health.recent for member in old.members}
        for member in self.members:
            member.health.recent = history.get(member.name, member.health.recent)

    def serving(self, names: Collection[str]) -> list[Member]:
        return [member for member in self.members if not names or member.name in names]

    def order(self, model: str, names: Collection[str], conversation: str | None = None) -> list[Member]:
        """The upstreams that a request may try at once, best first. One that is due a probe gets this request.

        `conversation` is the tag of one that names itself.
        """
        members = self.serving(names)
        if len(members) == 1:
            return members
        probes: list[Member] = []
        healthy, slow = [], []
        for member in members:
            if not member.health.is_ejected(model):
                healthy.append(member)
            elif not probes and member.health.claim_probe(model):
                probes.append(member)
            elif member.health.is_only_slow(model):
                slow.append(member)  # Its quota is still of use when the others have none left.
        if conversation and self.has_affinity:
            ordered = _ranked(healthy, conversation)
        else:
            ordered = self._in_turn(model, healthy)
        if len(ordered) > 1 and self.latency.takes_detour(ordered[0].health, model):
            ordered.append(ordered.pop(0))
        return probes + ordered + slow or members  # Discovery can leave a model with none but ejected upstreams.

    def take_turn(self, model: str, names: Collection[str], tags: Iterable[str]) -> str | None:
        """For a new conversation: the first of these tags that belongs to the upstream whose turn it is."""
        healthy = [member for member in self.serving(names) if not member.health.is_ejected(model)]
        if len(healthy) < 2:
            return None
        first = self._in_turn(model, healthy)[0]
        return next((tag for tag in tags if _ranked(healthy, tag)[0] is first), None)

    def _in_turn(self, model: str, members: list[Member]) -> list[Member]:
        credits = self._credits_for(model)
        if members and not self._has_tiers:
            return self._rotate(members, credits)
        tiers = groupby(sorted(members, key=_priority), _priority)
        return [member for _, tier in tiers for member in self._rotate(list(tier), credits)]

    def _credits_for(self, model: str) -> Counter[Member]:
        """Each model has its own rotation: in a shared one, two that alternate would each keep to one upstream."""
        credits = self._credits.pop(model, None)
        if credits is None:
            # A new model continues the last rotation.
            credits = next(reversed(self._credits.values()), Counter()).copy()
            if len(self._credits) >= MAX_MODELS:
                del self._credits[next(iter(self._credits))]
        self._credits[model] = credits
        return credits

    def _rotate(self, tier: list[Member], credits: Counter[Member]) -> list[Member]:
        """Smooth weighted round-robin: each gains its weight in credit, and the one with most spends the sum."""
        rivals = tier
        if self._least_busy:
            tier = sorted(tier, key=_load)
            rivals = [member for member in tier if _load(member) == _load(tier[0])]
        for member in rivals:
            credits[member] += member.upstream.settings.weight
        first = max(rivals, key=credits.__getitem__)
        credits[first] -= sum(member.upstream.settings.weight for member in rivals)
        at = rivals.index(first)
        return rivals[at:] + rivals[:at] + tier[len(rivals) :]

    def earn_retry(self) -> None:
        self._retry_budget = min(RETRY_RESERVE, self._retry_budget + self.retries.budget)

    def spend_retry(self) -> bool:
        if self._retry_budget < 1:
            return False
        self._retry_budget -= 1
        return True

    def began(self, member: Member, call: TimedCall, streamed: bool) -> None:
        if len(self.members) > 1:
            self.latency.began(member.health, call, streamed)

    def ended(self, member: Member, call: TimedCall, streamed: bool, now: float, outcome: Outcome) -> None:
        if outcome == "abandoned" and not call.first_content and now - call.started >= self._hang_seconds:
            member.health.failed(lag(HUNG))
        if len(self.members) > 1:
            self.latency.ended(member.health, call, streamed, now, outcome)

    def succeeded(self, member: Member, model: str) -> None:
        member.health.succeeded(model)

    def failed(self, member: Member, model: str, names: Collection[str], error: UpstreamError) -> None:
        is_last = all(other is member or other.health.is_ejected(model) for other in self.serving(names))
        member.health.blame(model, error, is_last=is_last)


def _ranked(members: list[Member], tag: str) -> list[Member]:
    return sorted(members, key=lambda one: (_priority(one), distance(tag, one.name, one.upstream.settings.weight)))


def _priority(member: Member) -> int:
    return member.upstream.settings.priority


def _load(member: Member) -> float:
    return member.busy / member.upstream.settings.weight
