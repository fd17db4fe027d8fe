"""Tells the operator how the budgets stand: to a scrape, and by a webhook when one reaches a threshold."""

import asyncio
import hashlib
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial

import aiohttp
import structlog

from oci_proxy.core.conversation import Json
from oci_proxy.gateway.service import Gateway
from oci_proxy.settings.money import BudgetWebhook
from oci_proxy.settings.sections import Allowance
from oci_proxy.state import StoreError, StoreExecutor
from oci_proxy.state.budgets import Standing, note_reported, standings, unreported
from oci_proxy.state.leases import Lease

STORE_DEADLINE = 3  # A store that hangs must not make a scrape time out.
POST_TIMEOUT = 10
MAX_BACKOFF = 60  # times the interval

log = structlog.get_logger()


def _budgeted(gateway: Gateway) -> list[Allowance]:
    keyring = gateway.keys.keyring
    holders: list[Allowance] = [*keyring.keys, *keyring.teams.values()]
    return [holder for holder in holders if holder.budget]


def _store(gateway: Gateway) -> StoreExecutor:
    return gateway.state.executor("budgets", STORE_DEADLINE)


async def read_budgets(gateway: Gateway) -> list[Json]:
    """Every budget's standing over all replicas, or none while the store is down."""
    if not (holders := _budgeted(gateway)) or gateway.state.problem:
        return []
    try:
        return list(map(asdict, await _store(gateway).read(lambda tx: standings(tx, holders))))
    except StoreError:
        return []


class BudgetWatcher:
    """Posts each threshold that is reached to the webhook. A lease keeps two workers from posting the same one."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._task: asyncio.Task[None] | None = None
        self._failures = 0

    def start_if_wanted(self) -> None:
        if self._gateway.settings.budget_webhook.url and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._watch())

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _watch(self) -> None:
        while (webhook := self._gateway.settings.budget_webhook).url:
            await asyncio.sleep(webhook.interval * min(2**self._failures, MAX_BACKOFF))
            try:
                if await self._due():
                    lease = Lease(_store(self._gateway), "budget-webhook")
                    await lease.run(partial(self._post_due, lease))
            except StoreError:
                pass  # The executor has logged it.
            except Exception:
                log.exception("budget_webhook_failed")

    async def _due(self) -> list[tuple[Standing, float]]:
        holders, thresholds = _budgeted(self._gateway), self._gateway.settings.budget_webhook.thresholds
        return await _store(self._gateway).read(lambda tx: unreported(tx, holders, thresholds))

    async def _post_due(self, lease: Lease) -> None:
        failed = False
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(POST_TIMEOUT), trust_env=True) as http:
            # It is read again, since another worker may have posted some just before the lease came free.
            for standing, threshold in await self._due():
                event = _event(standing, threshold)
                if problem := await _post(http, self._gateway.settings.budget_webhook, event):
                    log.warning("budget_webhook_failed", cause=problem, id=event["id"])
                    failed = True
                    break
                await lease.write(partial(note_reported, standing=standing, threshold=threshold))
                log.info("budget_threshold_reported", **{name: event[name] for name in ("id", "text")})
        self._failures = min(self._failures + 1, MAX_BACKOFF) if failed else 0


async def _post(http: aiohttp.ClientSession, webhook: BudgetWebhook, event: Json) -> str | None:
    """Returns what went wrong, in words that never quote the URL, which is often a secret."""
    if not webhook.url:
        return "it is no longer configured"
    headers = {name: value.get_secret_value() for name, value in webhook.headers.items()}
    try:
        async with http.post(
            webhook.url.get_secret_value(), json=event, headers=headers, allow_redirects=False
        ) as reply:
            return None if 200 <= reply.status < 300 else f"it answered {reply.status}"
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return f"the call raised {type(error).__name__}"


def _event(standing: Standing, threshold: float) -> Json:
    identity = hashlib.sha256(f"{standing.account} {standing.cap} {threshold}".encode()).hexdigest()[:24]
    # Chat services read angle brackets as mentions and links.
    name = standing.name.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    amount = f"{standing.spent:,} of {standing.limit:,} {'tokens' if standing.unit == 'tokens' else 'in cost'}"
    news = f"The {standing.holder} '{name}' has reached {threshold:g}% of its budget for {standing.period}"
    return {
        "id": f"budget_{identity}",
        "type": "budget.threshold",
        "threshold": threshold,
        **{field: getattr(standing, field) for field in ("holder", "name", "unit", "period", "limit", "spent")},
        "renews": datetime.fromtimestamp(standing.renews, UTC).isoformat(),
        "text": f"{news}: {amount}.",
    }
