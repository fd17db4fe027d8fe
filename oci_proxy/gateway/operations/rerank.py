"""Ranking documents against a query."""

from oci_proxy.apis.fields import filled
from oci_proxy.apis.rerank import decode, reply_body
from oci_proxy.catalog.catalog import ServedModel
from oci_proxy.core.conversation import Json
from oci_proxy.formats import rerank
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.operations.base import Operation
from oci_proxy.gateway.relay import Relay
from oci_proxy.settings import Settings


class Rerank(Operation):
    """Orders documents by relevance. The body is decoded in `prepare`, since the model's defaults fill it in."""

    kind = "rerank"

    def __init__(self, body: Json) -> None:
        self.model = filled(body, "model", str)
        self._body = body

    async def prepare(self, models: list[ServedModel], settings: Settings) -> list[ServedModel]:
        self._body = models[0].with_defaults(self._body)
        self._ranking = decode(self._body)
        return models

    async def perform(self, dispatcher: Dispatcher, models: list[ServedModel], relay: Relay) -> None:
        ranks = await dispatcher.call(
            models,
            rerank.PATH,
            lambda model: {"servingMode": model.serving_mode, **rerank.encode(self._ranking)},
            lambda reply: rerank.decode(reply, self._ranking),
        )
        await relay.reply(reply_body(self._body, dispatcher.record.id, ranks))
