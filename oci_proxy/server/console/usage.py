"""The ledger, read as `oci-proxy usage` reads it, and laid out for charts or as CSV."""

import asyncio
import math
from collections import defaultdict
from dataclasses import replace
from datetime import datetime

from aiohttp import web

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.core.times import DAY, HOUR
from oci_proxy.server.admin.own import own_usage
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.replies import NO_STORE, private_response
from oci_proxy.state import periods, reports
from oci_proxy.state.reports import Query, UsageRow
from oci_proxy.state.usage_csv import as_csv

NAMES_SHOWN = 50
MAX_DAYS = 366
GROUPS = ("key", "team", "user", "upstream")


async def everyones(request: web.Request) -> web.Response:
    return await _answer(request, _query(request))


async def own(request: web.Request) -> web.Response:
    return await _answer(request, replace(_query(request), only=own_usage(request[CALLER])))


async def _answer(request: web.Request, query: Query) -> web.Response:
    gateway = request.app[GATEWAY]
    if request.query.get("format") == "csv":
        text = await asyncio.to_thread(as_csv, await gateway.state.report(query), query.group_by)
        return web.Response(text=text, content_type="text/csv", headers=NO_STORE)
    unit, step = ("hour", HOUR) if query.end - query.start <= 2 * DAY else ("day", DAY)
    times = range(int(query.start) // step * step, math.ceil(query.end), step)
    rows = await gateway.state.report(replace(query, group_by=(unit, *query.group_by)))
    window = {"start": int(query.start) // HOUR * HOUR, "end": query.end, "times": list(times), "step": step}
    report = await asyncio.to_thread(_report, rows, query.group_by[0], times)
    return private_response({**window, **report, "priced": bool(gateway.settings.prices or report["total"]["cost"])})


def _query(request: web.Request) -> Query:
    """Takes `period` or `since` as the command does, and `by`, the label that goes beside the model."""
    asked = request.query
    if (group := asked.get("by", "key")) not in GROUPS:
        raise BadRequest(f"'by' must be one of {', '.join(GROUPS)}.", "by")
    try:
        start, end = periods.choose(asked.get("period"), asked.get("since"), None, request[RECORD].created)
    except periods.PeriodError as error:
        raise BadRequest(str(error), "period") from None
    if (end - start).days > MAX_DAYS:
        raise BadRequest(f"The console shows at most {MAX_DAYS} days. `oci-proxy usage` has no such limit.", "period")
    return Query(start.timestamp(), end.timestamp(), (group, "model"))


def _report(rows: list[UsageRow], group: str, times: range) -> Json:
    for row in rows:
        moment = row["hour"] if "hour" in row else int(datetime.fromisoformat(f"{row['day']}T00:00Z").timestamp())
        row["step"] = (moment - times.start) // times.step
    return {
        "total": reports.total(rows),
        "groups": _by_name(rows, group, len(times)),
        "models": _by_name(rows, "model", len(times)),
    }


def _by_name(rows: list[UsageRow], label: str, steps: int) -> list[Json]:
    """The heaviest names, each with its sums for the period and for each step. The rest share the name None."""
    groups: dict[str | None, list[UsageRow]] = defaultdict(list)
    for row in rows:
        groups[row[label]].append(row)
    ranked = sorted(groups.items(), key=lambda group: -sum(r["input_tokens"] + r["output_tokens"] for r in group[1]))
    if rest := [row for _, group in ranked[NAMES_SHOWN:] for row in group]:
        ranked[NAMES_SHOWN:] = [(None, rest)]
    described = []
    for name, group in ranked:
        by_step: list[list[UsageRow]] = [[] for _ in range(steps)]
        for row in group:
            by_step[row["step"]].append(row)
        described.append({"name": name, "total": reports.total(group), "steps": list(map(reports.total, by_step))})
    return described
