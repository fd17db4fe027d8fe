"""What is true right now: the load, and how each upstream is doing."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import Fault
from oci_proxy.gateway.record import Attempt, RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.telemetry.peers import Peers
from oci_proxy.upstream.pool import Member

DOWN_AFTER = 5  # calls that fail in a row, whichever workers made them
_UPSTREAM_FAULTS = (Fault.CREDENTIALS, Fault.NETWORK, Fault.SERVER, Fault.THROTTLED)  # others concern one model or call
_SUMMED = ("in_flight", "waiting", "in_flight_limit", "streams")


def outcome(record: RequestRecord, attempt: Attempt) -> str:
    if attempt.error:
        return attempt.error.fault.value
    return "ok" if record.status < 400 else "cancelled"


def wall_time(record: RequestRecord, moment: float | None) -> float:
    """A monotonic time of the record as Unix time; None stands for its end."""
    return record.created + (record.duration if moment is None else moment - record.started)


@dataclass(slots=True)
class _Calls:
    last_success: float = 0
    failures: deque[tuple[float, str]] = field(default_factory=lambda: deque(maxlen=DOWN_AFTER))  # when, and why


class Status:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._calls: defaultdict[str, _Calls] = defaultdict(_Calls)

    def observe(self, record: RequestRecord) -> None:
        for attempt in record.attempts:
            calls, ended = self._calls[attempt.upstream], wall_time(record, attempt.ended)
            if attempt.error and attempt.error.fault in _UPSTREAM_FAULTS:
                calls.failures.append((ended, attempt.error.fault.value))
            elif outcome(record, attempt) == "ok":
                calls.last_success = max(calls.last_success, ended)

    def report(self, _: Any) -> Json:
        gateway = self._gateway
        return {
            "in_flight": gateway.in_flight.count,
            "waiting": gateway.in_flight.waiting,
            "in_flight_limit": gateway.in_flight.limit,
            "streams": sum(record.streamed and bool(record.attempts) for record in gateway.open_requests),
            "state_problem": gateway.state.problem,
            "upstreams": [self._describe(member) for member in gateway.config.pool.members],
        }

    def _describe(self, member: Member) -> Json:
        calls = self._calls[member.name]
        return {
            "name": member.name,
            "region": member.upstream.region,
            "in_flight": member.busy,
            "ejected": member.ejected_for,
            "sign_in_problem": member.upstream.sign_in_problem,
            "last_success": calls.last_success,
            "failures": list(calls.failures),
        }


async def gather_status(peers: Peers) -> Json:
    reports = await peers.ask("status")
    views = defaultdict(list)
    for report in reports:
        for upstream in report["upstreams"]:
            views[upstream["name"]].append(upstream)
    return {
        **{name: sum(report[name] for report in reports) for name in _SUMMED},
        "workers": len(reports),
        "state_problem": _first(reports, "state_problem"),
        "upstreams": [_judge(upstream) for upstream in views.values()],
    }


def _judge(views: list[Json]) -> Json:
    """One upstream's health, from what each worker has seen of it."""
    last_success = max(view["last_success"] for view in views)
    failures = sorted((when, fault) for view in views for when, fault in view["failures"] if when > last_success)
    ejected = sorted({model for view in views for model in view["ejected"]})
    # A worker that failed to sign in tries again only when it needs to, so one that has since succeeded knows better.
    problem = views[0]["sign_in_problem"] if all(view["sign_in_problem"] for view in views) else None
    if problem or len(failures) >= DOWN_AFTER:
        health = "down"
    elif failures or ejected:
        health = "degraded"
    else:
        health = "healthy" if last_success else "idle"
    return {
        "name": views[0]["name"],
        "region": _first(views, "region"),
        "health": health,
        "in_flight": sum(view["in_flight"] for view in views),
        "ejected": ejected,
        "sign_in_problem": problem,
        "last_success": last_success or None,
        "fault": failures[-1][1] if failures else None,
    }


def _first(reports: list[Json], name: str) -> Any:
    return next((report[name] for report in reports if report[name]), None)
