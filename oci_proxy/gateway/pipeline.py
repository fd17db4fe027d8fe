"""The life of a request. Whatever calls OCI on a client's behalf calls `serve`, so no limit can be bypassed."""

import asyncio
import time
from dataclasses import asdict

from oci_proxy.core.events import Usage
from oci_proxy.gateway.caller import ANONYMOUS, Caller
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.operations.base import Operation
from oci_proxy.gateway.record import CLIENT_LEFT, RequestRecord
from oci_proxy.gateway.relay import Relay, Sink
from oci_proxy.gateway.service import Gateway
from oci_proxy.state import Entry, State, Ticket


async def serve(gateway: Gateway, caller: Caller, operation: Operation, sink: Sink, record: RequestRecord) -> None:
    """Run one request to its end. Its reply or its error goes to `sink`; only the caller's leaving is raised."""
    config = gateway.begin(record)
    settings = config.settings
    relay = Relay(sink, settings.keepalive_interval)
    ticket = None
    try:
        async with gateway.in_flight, gateway.deadlines.within(settings.limits.request_timeout):
            # Route: find the model and its fallbacks.
            models = config.route(caller, operation.model, operation.kind)
            record.model = models[0]
            models = await operation.prepare(models, settings)
            # Admit: apply the key's limits.
            ticket = await _admit(gateway.state, caller, operation, record)
            # Attempt and relay: call OCI until an upstream answers, and pass the answer on.
            await operation.perform(Dispatcher(config, record), models, relay)
    except (asyncio.CancelledError, ConnectionError):  # only the sink raises the latter; transports have their own
        record.status = CLIENT_LEFT
        raise
    except Exception as failure:
        await relay.fail(record.fail(failure, expose_internals=settings.expose_internal_errors))
    finally:
        # Settle: free, count and log it, however it ended.
        relay.close()
        gateway.end(record, config)
        settle(gateway, caller, record, ticket)


def settle(gateway: Gateway, caller: Caller, record: RequestRecord, ticket: Ticket | None = None) -> None:
    """Count a request and show it to the observers. A request that never reached `serve` ends here too."""
    record.is_settled = True
    record.duration = time.monotonic() - record.started
    if record.metered and (caller.key or not gateway.settings.api_keys):  # a stranger's request is nobody's usage
        _account(gateway.state, caller, record, ticket)
    for observe in gateway.observers:
        observe(caller, record)
    record.release()


async def _admit(state: State, caller: Caller, operation: Operation, record: RequestRecord) -> Ticket | None:
    key = caller.key or ANONYMOUS
    caps_tokens = key.tokens_per_minute or key.budget  # only then is it worth counting the prompt
    ticket = await state.admit(key, operation.input_tokens() if caps_tokens else 0)
    if ticket:
        record.headers.update(ticket.headers)
    return ticket


def _account(state: State, caller: Caller, record: RequestRecord, ticket: Ticket | None) -> None:
    usage, model = record.usage or Usage(), record.model_name or ""
    failed = record.status >= 400 and record.status != CLIENT_LEFT
    state.settle(Entry(caller.key_name, model, usage, failed=failed), ticket)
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
        state.history.write(caller.key_name, model, line)
