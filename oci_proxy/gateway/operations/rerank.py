"""Ranking documents against a query."""

import math
from functools import partial

from oci_proxy.apis.fields import filled
from oci_proxy.apis.rerank import decode, reply_body
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.billing import DOCUMENTS_PER_SEARCH_UNIT, Charge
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

    def worst_case(self, models: list[ServedModel]) -> list[Charge]:
        return [self._charge()]

    def _charge(self) -> Charge:
        query, documents = self._ranking.query, self._ranking.documents
        units = math.ceil(len(documents) / DOCUMENTS_PER_SEARCH_UNIT)
        return Charge(characters=len(query) + sum(map(len, documents)), search_units=units, counts_no_tokens=True)

    async def perform(self, dispatcher: Dispatcher, models: list[ServedModel], relay: Relay) -> None:
        call = partial(
            dispatcher.call,
            models,
            rerank.PATH,
            lambda model: {"servingMode": model.serving_mode, **rerank.encode(self._ranking)},
            lambda reply: rerank.decode(reply, self._ranking),
            charge=self._charge(),
        )
        ranks = await (self.cache.rank(models, self._ranking, call) if self.cache else call())
        await relay.reply(reply_body(self._body, dispatcher.record.id, ranks))
