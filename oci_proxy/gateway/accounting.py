"""What a request may use, told to its key's and team's limits, and what it did use, told to the ledger."""

from dataclasses import asdict

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.billing import Charge
from oci_proxy.core.events import Usage
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.end_users import end_user_of
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations.base import Operation
from oci_proxy.gateway.record import CLIENT_LEFT, RequestRecord
from oci_proxy.settings.money import EndUsers
from oci_proxy.state import Demand, Entry, State, Ticket
from oci_proxy.state.prices import PriceTable


async def admit(
    state: State, caller: Caller, operation: Operation, models: list[ServedModel], record: RequestRecord
) -> Ticket | None:
    key, team = caller.key, caller.team
    record.counts_characters = state.prices.has_characters
    demand = None
    # Only a limit on tokens or money makes it worth counting the prompt.
    if (key and (key.tokens_per_minute or key.budget)) or (team and (team.tokens_per_minute or team.budget)):
        demand = _demand(await offload(record, operation.worst_case, models), models, state.prices)
    ticket = await state.admit(key, demand or 0, team)
    if ticket:
        record.headers.update(ticket.headers)
    return ticket


def _demand(calls: list[Charge], models: list[ServedModel], prices: PriceTable) -> Demand:
    """Any of the models may serve a call, so the dearest sets its cost."""
    if len(calls) == 1 and len(models) == 1:
        usage = calls[0].usage
        return Demand(usage.input, usage.input + usage.output, prices.cost(models[0].name, calls[0])[0])
    prompts = sum([call.usage.input for call in calls])
    tokens = [call.usage.input + call.usage.output for call in calls] or [0]
    costs = [max([prices.cost(model.name, call)[0] for model in models]) for call in calls] or [0]
    return Demand(prompts, sum(tokens), sum(costs), sum(tokens) - max(tokens), sum(costs) - max(costs))


def account(state: State, end_users: EndUsers, caller: Caller, record: RequestRecord, ticket: Ticket | None) -> None:
    usage, model = record.usage or Usage(), record.model_name or ""
    failed = record.status >= 400 and record.status != CLIENT_LEFT
    entry = Entry(caller.key_name, model, usage, failed, record.charges, owner=caller.owner, cache_hit=record.cache_hit)
    if attempt := record.reported_attempt:
        entry.upstream = attempt.upstream
    if team := caller.team:
        entry.team, entry.team_owner = team.name, team.owner
    entry.user = end_user_of(end_users, caller, record)
    state.settle(entry, ticket)
    if state.history.wanted and record.answer and record.answer.choices:
        line = {
            "id": record.id,
            "time": record.created,
            "api": record.api,
            "key": caller.key_name,
            "model": model,
            "status": record.status,
            "request": record.body,
            "choices": record.reply_choices(),
            "usage": asdict(usage),
        }
        if caller.owner != caller.key_name:  # `state erase` finds a deleted key's records by this.
            line["owner"] = caller.owner
        state.history.write(caller.key_name, model, line | {"user": entry.user} if entry.user else line)
