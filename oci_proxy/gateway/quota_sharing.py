"""Tells the other workers and replicas, through the state store, how this one uses each paced quota.

No request waits for the store. While it is down, each worker paces itself by its own throttles.
"""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from hashlib import blake2b
from typing import Any

import structlog

from oci_proxy.state import State
from oci_proxy.state.store import StoreError, Transaction
from oci_proxy.upstream.pacing.estimate import Estimate
from oci_proxy.upstream.pacing.history import Volume
from oci_proxy.upstream.pacing.lane import Lane
from oci_proxy.upstream.pacing.pacer import Pacer
from oci_proxy.upstream.pacing.shares import Report
from oci_proxy.upstream.pacing.turns import Flow

PREFIX = "quota/"
INTERVAL, LONE_INTERVAL = 0.2, 0.5
STALE_AFTER = 3.0  # A worker that has been silent for so long has gone.


class QuotaSharing:
    """Its task runs only while a paced lane is in use."""

    def __init__(self, pacer: Pacer, state: State) -> None:
        self._pacer, self._state = pacer, state
        self._worker = secrets.token_hex(8)
        self._task: asyncio.Task[None] | None = None
        self._is_closed = False
        pacer.on_paced = self._start

    async def aclose(self) -> None:
        self._is_closed = True
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _start(self) -> None:
        if not (self._task or self._is_closed):
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        while reports := {lane: report for lane in self._pacer.paced() if (report := lane.report())}:
            rows = {_row_name(lane): _encode(report) for lane, report in reports.items()}
            heard: dict[str, list[Report]] = {}
            try:
                with suppress(StoreError):  # The executor has logged it.
                    work = partial(exchange, self._worker, rows)
                    heard = await self._state.executor("quotas", STALE_AFTER).write(work, *rows)
            except Exception:
                structlog.get_logger().exception("quota_not_shared")
            for lane in reports:
                lane.hear(heard.get(_row_name(lane), ()))
            await asyncio.sleep(INTERVAL if any(heard.values()) else LONE_INTERVAL)
        self._task = None


def exchange(worker: str, reports: dict[str, Any], tx: Transaction) -> dict[str, list[Report]]:
    """Writes this worker's report into each lane's row, and returns those of the others."""
    rows, heard = tx.get_many(reports), {}
    for name, report in reports.items():
        others = {
            other: (time, theirs)
            for other, (time, theirs) in rows.get(name, {}).items()
            if other != worker and abs(tx.now - time) < STALE_AFTER
        }
        heard[name] = [_decode(theirs, max(tx.now - time, 0)) for time, theirs in others.values()]
        tx.put(name, others | {worker: (tx.now, report)}, expires=tx.now + STALE_AFTER)
    return heard


def _row_name(lane: Lane) -> str:
    return PREFIX + blake2b(f"{lane.upstream} {lane.model}".encode(), digest_size=12).hexdigest()


def _encode(report: Report) -> Any:
    estimate = report.estimate and astuple(report.estimate)
    return [list(map(list, report.waiting)), report.light_use, list(map(list, report.accepted)), estimate]


def _decode(row: Any, age: float) -> Report:
    waiting, light_use, accepted, estimate = row
    return Report(
        [Flow(*flow) for flow in waiting],
        light_use,
        [Volume(*volume) for volume in accepted],
        estimate and Estimate(*estimate).shifted(-age),
    )
