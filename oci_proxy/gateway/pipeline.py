"""The life of a request. Whatever calls OCI on a client's behalf calls `serve`, so no limit can be bypassed."""

import asyncio
import time

from oci_proxy.gateway.accounting import account, admit
from oci_proxy.gateway.caller import ANONYMOUS, Caller
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.in_flight import Places
from oci_proxy.gateway.operations.base import Operation
from oci_proxy.gateway.record import CLIENT_LEFT, RequestRecord
from oci_proxy.gateway.relay import Relay, Sink
from oci_proxy.gateway.service import Gateway
from oci_proxy.state import Ticket
from oci_proxy.upstream.pacing.turns import RANKS, Flow


async def serve(gateway: Gateway, caller: Caller, operation: Operation, sink: Sink, record: RequestRecord) -> None:
    """Run one request to its end. Its reply or its error goes to `sink`; only the caller's leaving is raised."""
    config = gateway.begin(record)
    settings = config.settings
    relay = Relay(sink, settings.keepalive_interval)
    ticket, has_place = None, False
    try:
        async with gateway.deadlines.within(settings.limits.request_timeout):
            # Route: find the model and its fallbacks.
            models = config.route(caller, operation.model, operation.kind, record.conversation or record.opening)
            record.model = models[0]
            models = await operation.prepare(models, settings)
            # Admit: apply the limits of the key and its team.
            ticket = await admit(gateway.state, caller, operation, models, record)
            record.priority = "low" if operation.is_flex else caller.priority or (caller.key or ANONYMOUS).priority
            places = Places(gateway.in_flight, Flow(RANKS[record.priority], caller.owner))
            async with places:
                has_place = True
                # Attempt and relay: call OCI, in turn, until an upstream answers, and pass the answer on.
                await operation.perform(Dispatcher(config, caller, record, gateway.pacer, places), models, relay)
    except (asyncio.CancelledError, ConnectionError):  # only the sink raises the latter; transports have their own
        record.status = CLIENT_LEFT
        raise
    except Exception as failure:
        if ticket and not has_place:  # The proxy was full, which is no use of the key's limits.
            gateway.state.refund(ticket)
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
    try:
        if record.metered and (caller.key or not gateway.keys.are_required):  # a stranger's request is nobody's usage
            account(gateway.state, gateway.settings.end_users, caller, record, ticket)
        for observe in gateway.observers:
            observe(caller, record)
    finally:
        record.release()  # Nothing else would ever give its memory back.
