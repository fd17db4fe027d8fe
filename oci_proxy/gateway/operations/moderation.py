"""Moderations, answered by OCI Guardrails."""

from functools import partial

from oci_proxy.apis.moderations import decode, reply_body
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.billing import Charge
from oci_proxy.core.conversation import Json
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.fanout import run_all
from oci_proxy.gateway.operations.base import Operation
from oci_proxy.gateway.operations.guardrails import charge_for, guardrails_model, judge
from oci_proxy.gateway.relay import Relay


class Moderate(Operation):
    """Gets a verdict on each input."""

    def __init__(self, body: Json) -> None:
        self.model = guardrails_model()
        self._screenings = decode(body)

    def worst_case(self, models: list[ServedModel]) -> list[Charge]:
        return list(map(charge_for, self._screenings))

    async def perform(self, dispatcher: Dispatcher, models: list[ServedModel], relay: Relay) -> None:
        model = models[0]
        verdicts = await run_all([partial(judge, dispatcher, model, screening) for screening in self._screenings])
        await relay.reply(reply_body(dispatcher.record.id, model.name, self._screenings, verdicts))
