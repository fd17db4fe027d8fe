"""What is true right now: the load and the upstreams' health, over all workers."""

from collections import defaultdict
from typing import Any

from oci_proxy.core.conversation import Json
from oci_proxy.gateway.record import Attempt, RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.ipc.peers import Peers
from oci_proxy.upstream.health import verdict

_SUMMED = ("quota_waiting", "in_flight", "waiting", "in_flight_limit", "memory_held", "memory_waiting", "streams")


def outcome(record: RequestRecord, attempt: Attempt) -> str:
    if attempt.error:
        return attempt.error.fault.value
    return "ok" if record.status < 400 and not attempt.is_outrun else "cancelled"


def report_status(gateway: Gateway) -> Json:
    return {
        "in_flight": gateway.in_flight.count,
        "waiting": gateway.in_flight.waiting,
        "quota_waiting": gateway.pacer.waiting,
        "quotas": [lane.describe() for lane in gateway.pacer.paced()],
        "in_flight_limit": gateway.in_flight.limit,
        "memory_held": gateway.memory.used,
        "memory_waiting": gateway.memory.waiting,
        "streams": sum(record.streamed and bool(record.attempts) for record in gateway.open_requests),
        "state_problem": gateway.state.problem or gateway.keys.problem,
        "reload_refused": gateway.reload_refused,
        "upstreams": {
            member.name: member.health.report(member.upstream.sign_in_problem)
            | {"region": member.upstream.region, "in_flight": member.busy}
            for member in gateway.config.pool.members
        },
    }


async def gather_status(peers: Peers) -> Json:
    reports = await peers.ask("status")
    views = defaultdict(list)
    for report in reports:
        for name, view in report["upstreams"].items():
            views[name].append(view)
    return {
        **{name: sum(report[name] for report in reports) for name in _SUMMED},
        "workers": len(reports),
        "reload_refused": any(report["reload_refused"] for report in reports),
        "quotas": _quotas(reports),
        "state_problem": _first(reports, "state_problem"),
        "upstreams": [_describe(name, views[name]) for name in views],
    }


def _describe(name: str, views: list[Json]) -> Json:
    in_flight = sum(view["in_flight"] for view in views)
    return {"name": name, "region": _first(views, "region"), "in_flight": in_flight, **verdict(views)}


def _quotas(reports: list[Json]) -> list[Json]:
    """Workers share what they learn, so any one's figures will do."""
    views = defaultdict(list)
    for report in reports:
        for view in report["quotas"]:
            views[view["upstream"], view["model"]].append(view)
    return [
        same[0] | {"learned": _first(same, "learned"), "waiting": sum(view["waiting"] for view in same)}
        for _, same in sorted(views.items())
    ]


def _first(reports: list[Json], name: str) -> Any:
    return next((report[name] for report in reports if report[name]), None)
